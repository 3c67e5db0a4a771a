import type { DirectKubeletProbe } from '../../core/context/direct-probe.js'
import { CONCURRENCY } from '../../core/context/node-connections.js'
import type { Route, ServedCertificate } from '../../core/node/probe.js'
import { inParallel } from '../../core/rollout/limits.js'
import { loginCircuitBreaker } from '../../core/rollout/login-circuit-breaker.js'
import type { Progress } from '../../core/rollout/result.js'
import { messageOf } from '../../lib/errors.js'
import type { Chain } from '../../lib/x509/certificate.js'
import { type AddressTypes, dialledAddresses, type KubeletEndpoint } from '../trust/index.js'

export interface KubeletHandshake {
  name: string
  port: number
  /** The first is the API server's choice. */
  dialled: string[]
  served?: { chain: Chain; route: Route | 'proxy' }
  /** Why nothing was seen. */
  failure?: string
}

export interface ProbeOptions {
  preferences: readonly AddressTypes[]
  directProbe: DirectKubeletProbe
  progress: Progress
  /** Another way to a Node's kubelet, if there is one. */
  probeByLogin(name: string): Promise<ServedCertificate> | undefined
  /** Whether that is the likelier way. */
  prefersLogin(name: string): Promise<boolean>
}

// A handshake costs far less than a login, and behind a firewall that drops packets each is nothing but a wait.
const DIAL_LANES = 4 * CONCURRENCY

export async function probeKubelets(
  endpoints: readonly KubeletEndpoint[],
  examiner: ProbeOptions,
): Promise<KubeletHandshake[]> {
  const { preferences, directProbe: outside, progress } = examiner
  const cases = await inParallel(endpoints, CONCURRENCY, async (endpoint) => {
    const look: KubeletHandshake = {
      name: endpoint.name,
      port: endpoint.port,
      dialled: dialledAddresses(preferences, endpoint),
    }
    const detourFirst = !outside.hasProxy && (await examiner.prefersLogin(look.name))
    return { look, detourFirst, label: endpoint.node?.name ?? 'a Node' }
  })
  async function attempt(
    among: typeof cases,
    lanes: number,
    way: (look: KubeletHandshake) => Promise<KubeletHandshake['served']>,
  ) {
    const unseen = among.filter(({ look }) => !look.served)
    if (unseen.length === 0) return
    progress.begin(unseen.length)
    await inParallel(unseen, lanes, async ({ look, label }) => {
      progress.step(label, 'handshake')
      const seen = await way(look).catch((error: unknown) => {
        look.failure = [look.failure, messageOf(error).trim()].filter(Boolean).join('; ')
      })
      if (seen) look.served = seen
      progress.finish(label)
    })
  }
  const logins = loginCircuitBreaker()
  const detour = ({ name }: KubeletHandshake): Promise<KubeletHandshake['served']> =>
    logins(() => examiner.probeByLogin(name)).catch((error: unknown) => {
      throw new Error(`through its transport: ${messageOf(error)}`)
    })
  const handshake = async ({ dialled: [address], port }: KubeletHandshake): Promise<KubeletHandshake['served']> => {
    if (address === undefined) throw new Error('its Node has no address of a type that clients dial')
    return outside.handshake(address, port)
  }
  const early = cases.filter(({ detourFirst }) => detourFirst)
  const late = cases.filter(({ detourFirst }) => !detourFirst)
  await attempt(early, CONCURRENCY, detour)
  await attempt(cases, DIAL_LANES, handshake)
  await attempt(late, CONCURRENCY, detour)
  return cases.map(({ look }) => look)
}
