// Chooses what proves a change of CAs. The functions that these probes call are in cas.sh.
import type { ShellCall } from '../../../core/node/transaction.js'
import { type Certificate, matchesKey, toPem } from '../../../lib/x509/certificate.js'
import { issuerOf } from '../inventory/life.js'
import { caCertificatesOf, componentOf, leafOf } from '../lookup.js'
import type { CaCopy, ComponentName, Leaf, LeafName, NodePki } from '../model.js'
import { kubeletAddressOf } from './components.js'
import type { Probe, Scope } from './probe.js'
import { requestWith } from './requests.js'

/** A port on which a component verifies its clients. */
interface Listener {
  name: string
  component: ComponentName
  address: string | undefined
  /** Those that name its CAs. */
  flags: readonly string[]
  /** The logins that show whether it still trusts a CA. */
  logins: readonly LeafName[]
}

function listenersOf(pki: NodePki, { kubeletPort }: Scope): Listener[] {
  const etcd = componentOf(pki, 'etcd')
  return [
    {
      name: 'api',
      component: 'kube-apiserver',
      address: componentOf(pki, 'kube-apiserver')?.address,
      flags: ['client-ca-file', 'requestheader-client-ca-file'],
      logins: ['admin.conf', 'front-proxy-client'],
    },
    {
      name: 'etcd',
      component: 'etcd',
      address: etcd?.address,
      flags: ['trusted-ca-file'],
      logins: ['etcd-healthcheck-client'],
    },
    { name: 'etcd_peer', component: 'etcd', address: etcd?.peerAddress, flags: ['peer-trusted-ca-file'], logins: [] },
    {
      name: 'kubelet',
      component: 'kubelet',
      address: pki.facts.listener && kubeletAddressOf(pki, kubeletPort),
      flags: ['client-ca-file'],
      logins: ['kubelet.conf'],
    },
  ]
}

export const caProbes = (pki: NodePki, scope: Scope): Probe[] => [
  ...listenersOf(pki, scope).flatMap((listener) => trustProbe(pki, listener, scope)),
  ...manifestProbe(pki, scope),
]

function trustProbe(pki: NodePki, listener: Listener, scope: Scope): Probe[] {
  const { name, component, address, flags, logins } = listener
  const isRead = ({ readBy }: CaCopy) => readBy.some((use) => use.component === component && flags.includes(use.flag))
  if (!address || !scope.copies.some(isRead)) return []
  const trusted = pki.caCopies.filter(isRead).flatMap(({ certificates }) => certificates)
  const untrusted = withOtherKeys(scope.absentCas, trusted)
  const refusals = pki.leaves
    .filter((leaf) => untrusted.length > 0 && logins.includes(leaf.name))
    .flatMap((leaf) => refusalCall(leaf, untrusted, component, requestTo(pki, listener, leaf, scope)))
  // A kubelet reloads its CAs, but goes on naming those of its start.
  const names = component === 'kubelet' ? [] : caNames(trusted, untrusted)
  const calls: ShellCall[] = [['accepts_cas', address, ...names], ...refusals]
  const what = `the check of the CAs that ${component} trusts`
  return [{ name: `trusts_${name}`, what, kind: component === 'etcd' ? 'request' : 'reload', calls }]
}

const withOtherKeys = (cas: readonly Certificate[], others: readonly Certificate[]): Certificate[] =>
  cas.filter(({ publicKey }) => !others.some((other) => matchesKey(other, publicKey)))

function caNames(trusted: readonly Certificate[], untrusted: readonly Certificate[]): string[] {
  const nameOf = ({ subjectDer, subject }: Certificate): string => `${subjectDer.toString('hex')} ${subject}`
  const present = new Set(trusted.map(nameOf))
  const absent = new Set(untrusted.map(nameOf).filter((name) => !present.has(name)))
  return [...[...present].map((name) => `+${name}`), ...[...absent].map((name) => `-${name}`)]
}

function requestTo(pki: NodePki, { component, address }: Listener, leaf: Leaf, scope: Scope): ShellCall | undefined {
  return component === 'kubelet' && address ? ['answers', address, '/healthz'] : requestWith(pki, leaf, scope)
}

function refusalCall(
  leaf: Leaf,
  cas: Certificate[],
  server: ComponentName,
  request: ShellCall | undefined,
): ShellCall[] {
  return request ? [['refuses_earlier', leaf.name, toPem(cas), server === 'etcd' ? '' : 401, ...request]] : []
}

function manifestProbe({ csrSigning }: NodePki, { replacesController }: Scope): Probe[] {
  if (!replacesController || !csrSigning?.manifest) return []
  const calls: ShellCall[] = [['signs_as_declared', csrSigning.manifest.path]]
  return [
    { name: 'replaced_controller', what: "the change of the controller manager's manifest", kind: 'health', calls },
  ]
}

/** One for each root that the API server's chain leads to. With a cross-certificate, those are the old CA and the new. */
export function chainCalls(pki: NodePki, address: string, { copies, absentCas }: Scope): ShellCall[] {
  if (!copies.some(({ name }) => name === 'ca')) return []
  const trusted = caCertificatesOf(pki, 'ca')
  const chain = leafOf(pki, 'apiserver')?.chain ?? []
  const now = new Date(Date.now() + pki.facts.clockSkewMs)
  return [...trusted, ...withOtherKeys(absentCas, trusted)]
    .filter((ca) => ca.notAfter > now && ca.isSignedBy(ca) && issuerOf(chain, [ca]) && allowsPathOf(chain, ca))
    .map(({ pem, subject }) => ['verifies_with', address, pem, subject])
}

/** Each rotation adds a cross-certificate, so a root of some rotations ago may have too short a path length. */
const allowsPathOf = (chain: readonly Certificate[], ca: Certificate): boolean =>
  chain.findIndex((one) => one.isSignedBy(ca)) <= (ca.pathLength ?? chain.length)
