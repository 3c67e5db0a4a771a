// Logs in with a new kubeconfig. TLS starts on this machine, so the key does not leave it.
import type { Duplex } from 'node:stream'
import { asCertletError, CertletError, codeOf } from '../../../lib/errors.js'
import { KubeClient } from '../../../lib/kube/client.js'
import { missingPermissions } from '../../../lib/kube/cluster.js'
import { hasStatus } from '../../../lib/kube/failures.js'
import type { Kubeconfig } from '../../../lib/kube/kubeconfig.js'
import { hostOf } from '../../../lib/net/dial.js'
import type { TlsOptions } from '../../../lib/net/handshake.js'
import { portOf } from '../../../lib/net/proxy.js'
import { routeFromEnvironment } from '../../../lib/net/route.js'
import type { Member } from '../access/member.js'
import { componentOf } from '../lookup.js'
import { ADMINS } from './identity.js'

interface NewLogin {
  server: URL
  tls: TlsOptions
  /** Whether it must have every right. */
  isAdmin: boolean
}

const EVERYTHING = { verb: '*', group: '*', resource: '*' }

const RENEW_FIRST = 'See certlet cluster status. If certificates have expired, run certlet cluster renew first.'
const ALLOW_FORWARDING = 'Allow TCP forwarding in its sshd, or run this on a control plane with --via local.'

class NoTunnel extends Error {}

/** The control planes that can take a login. Throws if there is none, so that nothing is signed in vain. */
export function runningApiServers(members: readonly Member[]): Member[] {
  const running = members.filter(({ pki }) => componentOf(pki, 'kube-apiserver')?.pid !== undefined)
  if (running.length > 0) return running
  throw new CertletError('api-unreachable', 'no API server is running, so a kubeconfig cannot be proven', RENEW_FIRST)
}

/** Through each control plane's connection in turn. Directly, only if a connection cannot carry another. */
export async function proveLogin(members: readonly Member[], login: NewLogin, timeoutMs: number): Promise<void> {
  const failures: CertletError[] = []
  for (const member of members) {
    const failure = await logIn(login, timeoutMs, () => tunnelTo(member, timeoutMs))
    if (!failure) return
    failures.push(failure)
  }
  const failure = failures.find(({ cause }) => !(cause instanceof NoTunnel)) ?? (await logIn(login, timeoutMs))
  if (!failure) return
  const lacksRoute = !failures.includes(failure) && failure.code === 'api-unreachable'
  const hint = lacksRoute ? `The control plane forwards no connection either. ${ALLOW_FORWARDING}` : RENEW_FIRST
  throw new CertletError('login-failed', `the new kubeconfig could not log in: ${failure.message}`, hint)
}

async function tunnelTo({ node, pki }: Member, timeoutMs: number): Promise<Duplex> {
  const url = new URL(`https://${componentOf(pki, 'kube-apiserver')?.address}`)
  const stream = await node
    .tunnel(hostOf(url), portOf(url), timeoutMs)
    .catch((error: unknown) => (codeOf(error) === 'tunnel-refused' ? undefined : Promise.reject(error)))
  if (!stream) throw new NoTunnel()
  return stream
}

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
