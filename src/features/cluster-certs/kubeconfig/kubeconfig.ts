import { CertletError } from '../../../lib/errors.js'
import { embedded, kubeconfigText } from '../../../lib/kube/kubeconfig-text.js'
import { isApiServerUrl } from '../../../lib/kube/node-identity.js'
import { hostOf, isLoopback } from '../../../lib/net/dial.js'
import { day, quoted } from '../../../lib/text.js'
import { type Certificate, toPem } from '../../../lib/x509/certificate.js'
import { clientContents } from '../../../lib/x509/contents.js'
import { generateKey, keyToPem, nearestKeyType } from '../../../lib/x509/keys.js'
import { type Identity, identityOf } from '../../../lib/x509/subject.js'
import { openControlPlanes } from '../access/control-planes.js'
import type { ClusterContext } from '../access/flags.js'
import type { Member } from '../access/member.js'
import { lifeOf } from '../inventory/life.js'
import { ControlPlaneAuthority } from '../issue/authority.js'
import { caCertificatesOf, caOf, leafOf } from '../lookup.js'
import { caStateOf } from '../status/ca-state.js'
import { defaultGrant } from './identity.js'
import { proveLogin, runningApiServers } from './prove.js'
import { prepareUpdate } from './update.js'

interface KubeconfigOptions {
  /** Undefined for the admin. */
  identity: Identity | undefined
  lifetimeMs: number | undefined
  /** A kubeconfig whose login of that user is to be replaced. */
  update?: string | undefined
}

export interface NewKubeconfig {
  text: string
  certificate: Certificate
  keyPem: string
}

const CLUSTER_NAME = 'kubernetes'

/** Makes a key on this machine, has a control plane sign for it, and logs in with it. It changes no node. */
export async function makeKubeconfig(context: ClusterContext, options: KubeconfigOptions): Promise<NewKubeconfig> {
  const controlPlanes = await openControlPlanes(context, { lock: false })
  try {
    const { members } = controlPlanes
    const source = members.find(({ pki }) => leafOf(pki, 'admin.conf')?.chain[0]) ?? controlPlanes.requireMember()
    const running = runningApiServers(members)
    const admin = readAdmin(source)
    const server = serverOf(source)
    const grant = defaultGrant(options.identity, admin)
    const cas = caCertificatesOf(source.pki, 'ca')
    const [ca] = cas as [Certificate]
    const update =
      options.update === undefined ? undefined : await prepareUpdate(options.update, grant.user, caStateOf(members))
    const key = await generateKey(admin?.keyType ?? 'p256')
    const lifetimeMs = options.lifetimeMs ?? grant.lifetimeMs
    const certificate = await new ControlPlaneAuthority(members).issue(ca, clientContents(grant, key), lifetimeMs)
    const tls = { ca: toPem(cas), cert: certificate.pem, key: keyToPem(key) }
    await proveLogin(running, { server: new URL(server), tls, isAdmin: grant.needsBinding }, context.timeoutMs)

    if (certificate.notAfter >= ca.notAfter) context.progress.warn(`it ends with its CA, on ${day(ca.notAfter)}`)
    // A comma may be part of a group's name, as in an LDAP name.
    for (const group of grant.groups.filter((name) => name.includes(',') && !name.includes('=')))
      context.progress.warn(`${quoted(group)} is one group; for several, repeat --as-group`)
    await update?.({ certificate: tls.cert, key: tls.key })
    if (!update && isLoopback(hostOf(new URL(server))) && source.spec.via !== 'local')
      context.progress.warn(`like admin.conf, it names the server ${server}; to use it off the node, change that`)
    const names = { cluster: CLUSTER_NAME, user: grant.user, context: `${grant.user}@${CLUSTER_NAME}` }
    const user = { 'client-certificate-data': embedded(tls.cert), 'client-key-data': embedded(tls.key) }
    return { text: kubeconfigText({ names, server, ca: tls.ca, user }), certificate, keyPem: tls.key }
  } finally {
    await controlPlanes.close()
  }
}

function readAdmin({ pki }: Member) {
  const leaf = leafOf(pki, 'admin.conf')
  const [certificate] = leaf?.chain ?? []
  if (!leaf || !certificate) return undefined
  const lifetimeMs = lifeOf(certificate, caOf(pki, leaf.ca))
  return { ...identityOf(certificate), lifetimeMs, keyType: nearestKeyType(certificate.publicKey) }
}

function serverOf({ spec, pki }: Member): string {
  const servers = (['admin.conf', 'super-admin.conf', 'kubelet.conf'] as const).map((name) => leafOf(pki, name)?.server)
  const server = servers.find((url) => url !== undefined && isApiServerUrl(url))
  if (server) return server
  const hint = 'Write admin.conf anew there, with: kubeadm init phase kubeconfig admin'
  throw new CertletError('no-server', `no kubeconfig on ${spec.name} names the API server`, hint)
}
