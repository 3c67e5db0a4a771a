import * as z from 'zod/mini'
import type { Endpoint } from '../../lib/transport/transport.js'

export const ROLES = ['worker', 'control-plane'] as const
export type Role = (typeof ROLES)[number]

/** Who replaces a node's certificate. */
export const MANAGERS = ['certlet', 'agent', 'signer'] as const
export type Manager = (typeof MANAGERS)[number]

/** Set for the cluster under `settings`, and for one node in its entry. */
export interface NodeSettings {
  /** The kubelet's --cert-dir. Default /var/lib/kubelet/pki. */
  pkiDir: string
  /** The API server's certificates folder, on control planes. Default /etc/kubernetes/pki. */
  apiServerPkiDir: string
  /** Default 10250. */
  kubeletPort: number
  /** Default "systemctl restart kubelet". */
  restartCommand: string
}

/** Which of the names and addresses that a node reports may go into its certificate. */
export interface SanSettings {
  /** Addresses, CIDR ranges and DNS names to leave out. */
  exclude: string[]
  /** The same kinds of entry, to include although a rule excludes them. */
  admit: string[]
  /** Globs such as "wg*". */
  excludeInterfaces: string[]
  admitInterfaces: string[]
}

/** A role of Vault's PKI engine. Vault's address is never a setting. */
export interface VaultSettings {
  mount: string
  role: string
}

/** Where the proxy's user and password are: an environment variable, a file, or a Secret (NAMESPACE/NAME). */
export type CredentialsSource = { env: string } | { file: string } | { secret: string }

/** The nodes' egress proxy, which certlet itself never uses. It has at least one URL, and no URL holds credentials. */
export interface ProxySettings {
  httpsProxy?: string | undefined
  httpProxy?: string | undefined
  /** In addition to the entries that certlet derives from the cluster. */
  noProxy: string[]
  /** Absolute, from ~ or from the folder. */
  caFile?: string | undefined
  credentials?: CredentialsSource | undefined
}

/** One entry of `nodes` in certlet.yaml. `identity` is as written there: it may be relative, or begin with "~". */
export interface NodeSpec extends Endpoint, Partial<NodeSettings> {
  /** Lower case, as the kubelet registers it. */
  name: string
  role: Role
  extraSans: string[]
  /** Default certlet. */
  managedBy?: Manager | undefined
  /** The SSH host key with which it may enroll, as "TYPE BASE64". */
  hostKey?: string | undefined
}

/** Keeps the fields that it does not know, so that one which a later release adds survives compaction by this one. */
const extensible = <Shape extends z.core.$ZodShape>(shape: Shape) => z.looseObject(shape) as z.ZodMiniObject<Shape>
const strings = z.array(z.string())

const certificateFields = {
  serial: z.string(),
  sans: strings,
  /** ISO 8601, both. */
  issuedAt: z.string(),
  notAfter: z.string(),
  /** The issuing CA's fingerprint. */
  issuer: z.string(),
}

export const ledgerEntrySchema = z.object({ node: z.string(), ...certificateFields })
export type LedgerEntry = z.infer<typeof ledgerEntrySchema>

/** A certificate that the enrollment service issued. `key` is the SHA-256 of its key's SPKI, in hex. */
const issuedToAgent = extensible({ key: z.string(), ...certificateFields })
export type IssuedToAgent = z.infer<typeof issuedToAgent>

const enrollment = extensible({
  /** Who enrolled, as its attestor names it. */
  subject: z.string(),
  /** The names that its attestor vouched for. */
  names: strings,
  /** The certificate that the agent has confirmed as installed. */
  current: z.optional(issuedToAgent),
  /** A later certificate, which the agent may or may not have installed. */
  pending: z.optional(issuedToAgent),
  /** The serial issued to `subject`, if this enrollment is to replace an earlier one. */
  replacement: z.optional(z.string()),
  /** Who was last given a client certificate for this name. */
  joinedBy: z.optional(z.string()),
  /** The fingerprints of the CAs that the agent last reported holding. */
  holds: z.optional(strings),
  /** The SANs that came from the operator's configuration, so that a removed one can be noticed without a login. */
  given: z.optional(strings),
  /** When it enrolled. After a lost record: when the certificate by which it was recognised was issued. */
  provenAt: z.optional(z.string()),
})
export type Enrollment = z.infer<typeof enrollment>

/** What the folder records of a node besides its entry in certlet.yaml. */
export const nodeStateFields = {
  /** The transport's identity at first contact. */
  pin: z.string(),
  /** The target at the last contact, and the address to which it resolved. */
  target: z.string(),
  address: z.string(),
  /** The addresses and names of its Node, as last seen. The kubelet reports them, so they are not trusted. */
  nodeAddresses: strings,
  /** Whether the node may hold the CA key, so that the key is removed even after a change of role. */
  holdsCaKey: z.boolean(),
  /** The kubelet's running version when its certificate was issued. */
  kubeletVersion: z.string(),
  /** The SANs of the certificate now on the node. */
  sans: strings,
  /** The serial of a certificate that was installed without a restart on purpose. */
  awaitingRestart: z.string(),
  /** Whether the node may have certlet's proxy files, so that they are looked for even after proxy unset. */
  hasProxy: z.boolean(),
  /** A digest of the proxy settings that this folder last saw on it. */
  proxySettings: z.string(),
  /** A digest of its entry as last seen in the inventory ConfigMap, if the entry was not a default one. */
  mirrored: z.string(),
  /** Without it, no agent can renew under this name. */
  enrollment,
}
export type NodeState = Partial<z.infer<z.ZodMiniObject<typeof nodeStateFields>>>
