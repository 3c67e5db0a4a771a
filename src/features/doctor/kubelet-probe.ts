import type { DirectKubeletProbe } from '../../core/context/direct-probe.js'
import { CONCURRENCY } from '../../core/context/node-connections.js'
import type { Route, ServedCertificate } from '../../core/node/probe.js'
import { inParallel } from '../../core/rollout/limits.js'
import { loginCircuitBreaker } from '../../core/rollout/login-circuit-breaker.js'
import type { Progress } from '../../core/rollout/result.js'
import { messageOf } from '../../lib/errors.js'
import type { Chain } from '../../lib/x509/certificate.js'
import { type AddressTypes, dialledAddresses, type KubeletEndpoint } from './kubelet-endpoints.js'

export interface KubeletHandshake {
  name: string
  port: number
  /** The first is the API server's choice. */
  dialled: string[]
  served?: { chain: Chain; route: Route | 'proxy' }
  /** Why there is no `served`. */
  failure?: string
}

/** Reaches a kubelet through a login to its node. */
export interface KubeletLogins {
  /** Undefined for a Node that has no login. */
  probe(name: string): Promise<ServedCertificate> | undefined
  /** Whether the login goes through a proxy, in which case a direct handshake is unlikely to work. */
  isProxied(name: string): Promise<boolean>
}

interface ProbeOptions {
  addressTypes: readonly AddressTypes[]
  directProbe: DirectKubeletProbe
  progress: Progress
  logins: KubeletLogins | undefined
}

type Probe = (kubelet: KubeletHandshake) => Promise<KubeletHandshake['served']>

// A handshake costs far less than a login, and behind a firewall that drops packets it only waits.
const DIAL_CONCURRENCY = 4 * CONCURRENCY

/** Tries a direct handshake with each kubelet and a login to its node, the likelier one first. */
export async function probeKubelets(
  endpoints: readonly KubeletEndpoint[],
  { addressTypes, directProbe, progress, logins }: ProbeOptions,
): Promise<KubeletHandshake[]> {
  const targets = await inParallel(endpoints, CONCURRENCY, async (endpoint) => {
    const { name, port, node } = endpoint
    const kubelet: KubeletHandshake = { name, port, dialled: dialledAddresses(addressTypes, endpoint) }
    const loginFirst = !directProbe.hasProxy && (await logins?.isProxied(name))
    return { kubelet, loginFirst, label: node?.name ?? 'a Node' }
  })
  async function probeRemaining(group: typeof targets, concurrency: number, probe: Probe): Promise<void> {
    const remaining = group.filter(({ kubelet }) => !kubelet.served)
    if (remaining.length === 0) return
    progress.begin(remaining.length)
    await inParallel(remaining, concurrency, async ({ kubelet, label }) => {
      progress.step(label, 'handshake')
      const served = await probe(kubelet).catch((error: unknown) => {
        kubelet.failure = [kubelet.failure, messageOf(error).trim()].filter(Boolean).join('; ')
      })
      if (served) kubelet.served = served
      progress.finish(label)
    })
  }
  const unlessLoginsFail = loginCircuitBreaker()
  const byLogin: Probe = ({ name }) =>
    unlessLoginsFail(() => logins?.probe(name)).catch((error: unknown) => {
      throw new Error(`through its transport: ${messageOf(error)}`)
    })
  const directly: Probe = async ({ dialled: [address], port }) => {
    if (address === undefined) throw new Error('its Node has no address of a type that clients dial')
    return directProbe.handshake(address, port)
  }
  const early = targets.filter(({ loginFirst }) => loginFirst)
  const late = targets.filter(({ loginFirst }) => !loginFirst)
  await probeRemaining(early, CONCURRENCY, byLogin)
  await probeRemaining(targets, DIAL_CONCURRENCY, directly)
  await probeRemaining(late, CONCURRENCY, byLogin)
  return targets.map(({ kubelet }) => kubelet)
}
