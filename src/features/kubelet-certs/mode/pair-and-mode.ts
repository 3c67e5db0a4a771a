import type { Change, Commitment } from '../../../core/node/change.js'
import type { ServedCertificate } from '../../../core/node/probe.js'

/**
 * A new pair and a new mode with one restart, which is the mode's. The pair goes in first, and is of no effect until
 * then: a kubelet with serverTLSBootstrap ignores it.
 */
export function pairAndMode(
  stagedPair: Change<ServedCertificate>,
  mode: Change<ServedCertificate>,
): Change<ServedCertificate> {
  return {
    plan: mode.plan,
    mark: stagedPair.mark,
    watched: mode.watched,
    wasDown: mode.wasDown,
    async commit(settleSeconds): Promise<Commitment> {
      const first = await stagedPair.commit()
      if (first.state !== 'staged') return first
      const dropPair = (): Promise<void> => stagedPair.undo().catch(() => {})
      const second = await mode.commit(settleSeconds).catch(async (error: unknown) => {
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
    // The pair first, or a kubelet that reads its files in either mode would restart on the new one.
    undo: () => stagedPair.undo().finally(() => mode.undo()),
    proveUndone: () => mode.proveUndone(),
  }
}
