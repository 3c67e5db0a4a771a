// kubeadm's certificates, as one node holds and uses them. The names are those of `kubeadm certs check-expiration`.
import type { KeyObject } from 'node:crypto'
import type { Facts } from '../../core/node/facts.js'
import type { CertletError } from '../../lib/errors.js'
import type { Certificate, Chain } from '../../lib/x509/certificate.js'
import type { CA_NAMES, CaRecord } from './ca/record.js'

export type CaName = (typeof CA_NAMES)[number]

export type ComponentName = 'kube-apiserver' | 'etcd' | 'kube-controller-manager' | 'kube-scheduler' | 'kubelet'

export type LeafName =
  | 'apiserver'
  | 'apiserver-etcd-client'
  | 'apiserver-kubelet-client'
  | 'front-proxy-client'
  | 'etcd-server'
  | 'etcd-peer'
  | 'etcd-healthcheck-client'
  | 'admin.conf'
  | 'super-admin.conf'
  | 'controller-manager.conf'
  | 'scheduler.conf'
  | 'kubelet.conf'

export interface CaFile {
  name: CaName
  path: string
  certificates: Chain
  /** Undefined for an external CA, and on a worker. If it matches, it is the first certificate's. */
  key: { path: string; matches: boolean } | undefined
}

/** A component's setting that names a copy of a CA. */
export interface CaUse {
  component: ComponentName
  /** Without dashes. A kubeconfig's CA has `kubeconfig`, and the kubelet's clientCAFile has `client-ca-file`. */
  flag: string
}

/** A place on a node that holds CA certificates. A file with several names, by way of links, is one copy. */
export interface CaCopy {
  /** The CA that it is there for. It may hold others too, or only others. */
  name: CaName
  path: string
  /** Its other names. */
  aliases?: string[]
  storage: 'file' | 'embedded'
  /** Empty if there is a `problem`. */
  certificates: Certificate[]
  /** Why it cannot be read. */
  problem?: string | undefined
  /** Empty if no process reads it, as for `admin.conf`. */
  readBy: CaUse[]
  /** For a kubeconfig: how many of its clusters embed these same certificates. */
  clusters?: number
}

/** A file in which kubeadm or the controller manager looks for a CA's key. */
export interface CaKeyFile {
  path: string
  publicKey: KeyObject
}

/** A certificate and a key with which the controller manager signs CSRs, by its manifest. */
export interface CsrSigner {
  /** The flags are PREFIX-cert-file and PREFIX-key-file. */
  flagPrefix: string
  certificatePath: string
  certificates: Certificate[]
}

export interface CsrSigning {
  /** Undefined if the controller manager is no static pod. The values of its environment are hidden in the text. */
  manifest: { path: string; text: string } | undefined
  signers: CsrSigner[]
}

/** Paths are the host's own, not a container's. A kubelet's rotated login has one path for both. */
export type Storage =
  { kind: 'files'; certificatePath: string; keyPath: string } | { kind: 'embedded'; kubeconfig: string }

export interface Leaf {
  name: LeafName
  /** The kubeconfig, or else the certificate's file. */
  path: string
  storage: Storage
  /** Empty if there is a `problem`. */
  chain: Certificate[]
  /** Why the certificate cannot be read. */
  problem: string | undefined
  /** Undefined on a node without openssl. */
  keyMatches: boolean | undefined
  /** The CA that its peers verify it with. */
  ca: CaName
  /** Undefined if no process reads it, as for `admin.conf`. */
  usedBy: ComponentName | undefined
  /** For a kubeconfig: the URL of its API server. */
  server: string | undefined
  /** For a serving certificate: what a fresh handshake showed. For a stale login: the one in use, if known. */
  served: Certificate | undefined
  /** The running process still holds an earlier certificate. */
  isStale: boolean
  /** Only for the kubelet's login. */
  rotatesItself: boolean
  /** By the node's clock. */
  modifiedAt: Date | undefined
}

export interface Component {
  name: Exclude<ComponentName, 'kubelet'>
  runsAs: { manifest: string } | { unit: string }
  /** Undefined if it is not running. */
  pid: number | undefined
  /** HOST:PORT of its TLS listener, as dialled on the node. For etcd, the one for clients. */
  address: string
  /** Only for etcd. */
  peerAddress: string | undefined
  /** Its flags, without dashes: the running process's, or else the manifest's. No secret is among them. */
  flags: ReadonlyMap<string, string>
}

export interface NodePki {
  facts: Facts
  /** A worker has only `ca`: the one by which its kubelet verifies the API server. */
  cas: CaFile[]
  /** The CAs whose files should be there, and cannot be read. On a control plane, each is among the `faults` too. */
  unreadableCas: { name: CaName; path: string; problem: string }[]
  caCopies: CaCopy[]
  /** Empty on a worker, and on a node without openssl. */
  caKeys: CaKeyFile[]
  /** Undefined on a node without a controller manager. */
  csrSigning: CsrSigning | undefined
  /** Empty on a machine that has not joined. Two leaves may share their files, as Kubespray's etcd does. */
  leaves: Leaf[]
  /** Empty on a worker. */
  components: Component[]
  /** The API server's in-memory certificate, if it answers. */
  loopback: Certificate | undefined
  /** What the kubelet serves, if it does. */
  kubeletServing: Certificate | undefined
  /** kubeadm's certificates folder. */
  pkiFolder: string
  /** This control plane's copy. `caRecordOf` gives the cluster's. */
  caRecord: CaRecord | undefined
  /** The CA keys that a rotation keeps here, each by its `keptNameOf`. */
  keptKeys: string[]
  /** What forbids a change, such as a second manifest for one static pod. */
  faults: CertletError[]
}

/** A certificate to put in place of a leaf. Its key lies on the node. */
export interface Replacement {
  leaf: Leaf
  chain: Chain
  keyPath: string
}

/** New content for a copy of a CA. */
export interface CopyEdit {
  kind: 'copy'
  /** The CA that changes in it. */
  name: CaName
  copy: CaCopy
  certificates: Certificate[]
  /** The same certificates, by which of the copy's each takes the place of. */
  places: Certificate[][]
}

/** Puts the key of `signer`, from the file `from` on the node, in the file `path`. */
export interface KeyEdit {
  kind: 'key'
  name: CaName
  path: string
  from: string
  signer: Certificate
  /** The CA whose key it overwrites, if that is still trusted. */
  stillNeeded: Certificate | undefined
}

/** Changes the files that the controller manager signs with. The kubelet then replaces its pod. */
export interface ManifestEdit {
  kind: 'manifest'
  name: 'ca'
  path: string
  /** The text before and after, as in `CsrSigning`. They have as many lines. */
  before: string
  after: string
  /** The flags that change, without dashes, and their new values. */
  flags: ReadonlyMap<string, string>
  /** The CA whose kept files they name. Undefined if they get their own values again. */
  keptCa: Certificate | undefined
  signers: CsrSigner[]
}

export type CaEdit = CopyEdit | KeyEdit | ManifestEdit
