import { messageOf } from '../../errors.js'
import type { Route, Sighting } from '../../node/probe.js'
import { inParallel } from '../../rollout/limits.js'
import { chainAt } from '../managed/look.js'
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
  return chainAt(address, port, timeoutMs)
}
