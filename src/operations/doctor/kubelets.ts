import { SECOND } from '../../duration.js'
import { messageOf } from '../../errors.js'
import { dial } from '../../net/dial.js'
import { servedChain } from '../../net/handshake.js'
import type { Route, Sighting } from '../../node/probe.js'
import { inParallel } from '../../rollout/limits.js'
import { certificateFromDer } from '../../x509/certificate.js'
import type { Progress } from '../result.js'
import { LANES } from '../run.js'
import { dialledBy, type KubeletEndpoint, type Preference } from './endpoints.js'
import type { Chain } from './signers.js'

export interface Look {
  name: string
  port: number
  /** The first is the API server's choice. */
  dialled: string[]
  seen?: { chain: Chain; route: Route }
  /** Why nothing was seen. */
  failure?: string
}

export interface Examiner {
  preferences: readonly Preference[]
  timeoutMs: number
  progress: Progress
  /** Another way to a Node's kubelet, if there is one. */
  detour(name: string): Promise<Sighting> | undefined
}

// A firewall that drops packets must not cost every node a whole timeout.
const DIAL_MS = 2 * SECOND
const HANDSHAKE_MS = 10 * SECOND

export function examineKubelets(endpoints: readonly KubeletEndpoint[], examiner: Examiner): Promise<Look[]> {
  const { preferences, timeoutMs, progress } = examiner
  progress.begin(endpoints.length)
  return inParallel(endpoints, LANES, async (endpoint) => {
    const { name, port, node } = endpoint
    const look: Look = { name, port, dialled: dialledBy(preferences, endpoint) }
    const label = node?.name ?? 'a Node'
    progress.step(label, 'handshake')
    try {
      look.seen = { chain: await handshake(look, timeoutMs), route: 'direct' }
    } catch (error) {
      look.failure = messageOf(error).trim()
      const seen = await examiner.detour(name)?.catch((second: unknown) => {
        look.failure += `; through its transport: ${messageOf(second)}`
      })
      if (seen) look.seen = seen
    }
    progress.finish(label)
    return look
  })
}

async function handshake({ dialled: [address], port }: Look, timeoutMs: number): Promise<Chain> {
  if (address === undefined) throw new Error('its Node has no address of a type that clients dial')
  const socket = await dial(address, port, Math.min(timeoutMs, DIAL_MS))
  const [leaf, ...rest] = (await servedChain(socket, Math.min(timeoutMs, HANDSHAKE_MS))).map(certificateFromDer)
  if (!leaf) throw new Error('it sent no certificate')
  return [leaf, ...rest]
}
