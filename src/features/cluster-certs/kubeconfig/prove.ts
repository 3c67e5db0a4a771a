// Logs in with a new kubeconfig. TLS starts on this machine, so the key does not leave it.
import { asCertletError, CertletError, codeOf } from '../../../lib/errors.js'
import { KubeClient } from '../../../lib/kube/client.js'
import { missingPermissions } from '../../../lib/kube/cluster.js'
import { hasStatus } from '../../../lib/kube/failures.js'
import type { Kubeconfig } from '../../../lib/kube/kubeconfig.js'
import { hostOf } from '../../../lib/net/dial.js'
import type { TlsOptions } from '../../../lib/net/handshake.js'
import { routeFromEnvironment } from '../../../lib/net/route.js'
import { apiAddressOf, type Member } from '../access/member.js'
import { ADMINS } from './identity.js'

export interface NewLogin {
  server: URL
  tls: TlsOptions
  /** Whether it must have every right. */
  isAdmin: boolean
}

const EVERYTHING = { verb: '*', group: '*', resource: '*' }

/** Through each control plane's connection in turn. Directly, only if a connection cannot carry another. */
export async function proveLogin(members: readonly Member[], login: NewLogin, timeoutMs: number): Promise<void> {
  const failures: CertletError[] = []
  let lacksTunnel = false
  for (const member of members) {
    const local = new URL(`https://${apiAddressOf(member.pki)}`)
    const open = () => member.node.tunnel(hostOf(local), Number(local.port || 443), timeoutMs)
    const tunnel = async () => (await open()) ?? Promise.reject(new NoTunnel())
    const failure = await logIn(login, timeoutMs, tunnel)
    if (!failure) return
    failures.push(failure)
    lacksTunnel ||= failure.cause instanceof NoTunnel || codeOf(failure.cause) === 'tunnel-refused'
  }
  const failure = lacksTunnel ? await logIn(login, timeoutMs) : failures[0]
  if (!failure) return
  const forwarding =
    'If the API server is up, allow TCP forwarding in sshd, or run this on a control plane with --via local.'
  throw new CertletError(
    'login-failed',
    `no kubeconfig was printed, since a login with it failed: ${failure.message}`,
    `See certlet cluster status. If certificates have expired, run certlet cluster renew first.${lacksTunnel ? ` ${forwarding}` : ''}`,
  )
}

class NoTunnel extends Error {}

/** Returns why the login failed. Throws if it worked, and lacks its rights. */
async function logIn({ server, tls, isAdmin }: NewLogin, timeoutMs: number, tunnel?: Kubeconfig['tunnel']) {
  const route = tunnel ? 'direct' : routeFromEnvironment(server, process.env)
  const client = new KubeClient(
    { context: 'new', server, host: hostOf(server), route, tls, tunnel, impersonation: {} },
    timeoutMs,
  )
  let missing: string[]
  try {
    // A certificate that the API server does not accept gets a 401. A 403 comes after the login.
    await client.get('/api').catch((error: unknown) => hasStatus(error, 403) || Promise.reject(error))
    missing = isAdmin ? await missingPermissions(client, [EVERYTHING]) : []
  } catch (error) {
    return asCertletError(error)
  } finally {
    client.close()
  }
  if (missing.length === 0) return undefined
  throw new CertletError(
    'group-not-bound',
    `the group ${ADMINS} is not bound to cluster-admin, and certlet gives no kubeconfig to system:masters`,
    'Bind it as kubeadm does from 1.29. On a control plane: sudo kubectl --kubeconfig /etc/kubernetes/admin.conf ' +
      `create clusterrolebinding ${ADMINS} --clusterrole cluster-admin --group ${ADMINS}`,
  )
}
