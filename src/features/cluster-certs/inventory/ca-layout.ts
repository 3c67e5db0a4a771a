// Where a control plane's flags, and kubeadm, look for CA certificates and CA keys.

import type { Reply } from '../../../core/node/reply.js'
import { commandLineOf } from '../../../lib/kube/container.js'
import { isKeptFile, SIGNING_FLAG_PREFIXES, SigningManifest } from '../files/signing-flags.js'
import type { CaName, CaUse, CsrSigning } from '../model.js'
import { type FoundComponent, fileOf } from './components.js'
import { readFlags } from './flags.js'
import { keyBeside, type Layout } from './layout.js'

export interface CaFileLocation {
  name: CaName
  path: string
  readBy: CaUse[]
}

export interface CaFileLayout {
  copies: CaFileLocation[]
  keyPaths: string[]
  /** The files that the controller manager signs with, by its manifest. */
  signers: { flagPrefix: string; certificatePath: string }[]
  manifest: CsrSigning['manifest']
}

const CONTROLLER = 'kube-controller-manager'

const CA_FLAGS: (CaUse & { name: CaName })[] = [
  { name: 'ca', component: 'kube-apiserver', flag: 'client-ca-file' },
  { name: 'ca', component: CONTROLLER, flag: 'client-ca-file' },
  { name: 'ca', component: CONTROLLER, flag: 'root-ca-file' },
  { name: 'ca', component: 'kube-scheduler', flag: 'client-ca-file' },
  { name: 'etcd-ca', component: 'etcd', flag: 'trusted-ca-file' },
  { name: 'etcd-ca', component: 'etcd', flag: 'peer-trusted-ca-file' },
  { name: 'etcd-ca', component: 'kube-apiserver', flag: 'etcd-cafile' },
  { name: 'front-proxy-ca', component: 'kube-apiserver', flag: 'requestheader-client-ca-file' },
  { name: 'front-proxy-ca', component: CONTROLLER, flag: 'requestheader-client-ca-file' },
  { name: 'front-proxy-ca', component: 'kube-scheduler', flag: 'requestheader-client-ca-file' },
  { name: 'ca', component: 'kube-apiserver', flag: 'kubelet-certificate-authority' },
]

export function locateCaFiles(components: readonly FoundComponent[], { folder, cas }: Layout): CaFileLayout {
  const flagged = CA_FLAGS.flatMap(({ name, ...use }) => {
    const path = fileOf(
      components.find((one) => one.name === use.component),
      use.flag,
    )
    return path ? [{ name, path, readBy: [use] }] : []
  })
  const signing = locateSigningFiles(components.find(({ name }) => name === CONTROLLER))
  const kubeadms: CaFileLocation[] = [
    { name: 'ca', path: `${folder}/ca.crt`, readBy: [] },
    { name: 'etcd-ca', path: `${folder}/etcd/ca.crt`, readBy: [] },
    { name: 'front-proxy-ca', path: `${folder}/front-proxy-ca.crt`, readBy: [] },
  ]
  const copies = [...flagged, ...signing.copies, ...kubeadms]
  const keyPaths = [
    ...cas.flatMap((ca) => ca.keyPaths),
    ...signing.keyPaths,
    ...kubeadms.map(({ path }) => keyBeside(path)),
  ]
  return { ...signing, copies, keyPaths: keyPaths.filter((path) => !isKeptFile(path)) }
}

/** While the flags name kept files, the files that they named before are kept up to date, for the way back. */
function locateSigningFiles(running: FoundComponent | undefined): CaFileLayout {
  const pod = running?.pod
  const manifest = pod?.text === undefined ? undefined : new SigningManifest(pod.path, pod.text)
  const declared = running && {
    ...running,
    flags: new Map([...running.flags, ...readFlags(commandLineOf(pod?.container))]),
  }
  const ownFileOf = (flag: string): string | undefined => {
    const file = fileOf(declared, flag)
    return file && isKeptFile(file) ? manifest?.hostPathOf(manifest.ownFlagOf(flag) ?? '') : file
  }
  const signers = SIGNING_FLAG_PREFIXES.flatMap((flagPrefix) => {
    const certificatePath = fileOf(declared, `${flagPrefix}-cert-file`)
    return certificatePath ? [{ flagPrefix, certificatePath }] : []
  })
  return {
    signers,
    manifest: manifest && { path: manifest.path, text: manifest.text },
    keyPaths: signers.flatMap(({ flagPrefix }) => ownFileOf(`${flagPrefix}-key-file`) || []),
    copies: signers.flatMap(({ flagPrefix }): CaFileLocation[] => {
      const flag = `${flagPrefix}-cert-file`
      const path = ownFileOf(flag)
      return path ? [{ name: 'ca', path, readBy: [{ component: CONTROLLER, flag }] }] : []
    }),
  }
}

export function readCsrSigning(reply: Reply, { manifest, signers }: CaFileLayout): CsrSigning | undefined {
  if (!manifest && signers.length === 0) return undefined
  const certificatesAt = (path: string) => reply.certificates(`certificate ${path} certificates`)
  return { manifest, signers: signers.map((one) => ({ ...one, certificates: certificatesAt(one.certificatePath) })) }
}
