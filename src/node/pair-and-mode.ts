import type { Change, Commitment } from './change.js'
import type { Sighting } from './probe.js'

/**
 * A new pair and a new mode with one restart, which is the mode's. The pair goes in first, and is of no effect until
 * then: a kubelet with serverTLSBootstrap ignores it.
 */
export function pairAndMode(stagedPair: Change<Sighting>, mode: Change<Sighting>): Change<Sighting> {
  return {
    plan: mode.plan,
    mark: stagedPair.mark,
    async commit(): Promise<Commitment> {
      const first = await stagedPair.commit()
      if (first.state !== 'staged') return first
      const dropPair = (): Promise<void> => stagedPair.undo().catch(() => {})
      const second = await mode.commit().catch(async (error: unknown) => {
        await dropPair()
        throw error
      })
      if (second.state === 'reverted') await dropPair()
      return second
    },
    async prove() {
      const sighting = await mode.prove()
      return mode.mark === 'files' ? stagedPair.prove() : sighting
    },
    async undo() {
      await mode.undo()
      await stagedPair.undo()
    },
    proveUndone: () => mode.proveUndone(),
  }
}
