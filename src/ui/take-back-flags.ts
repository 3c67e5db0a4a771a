import { DAY } from '../duration.js'
import type { Waits } from '../operations/visit.js'
import { parseDurationFlag } from './flags.js'
import { rolloutFlags } from './run-flags.js'

/** Taking the proxy's password off a machine restarts its units. */
export const settleFlag = rolloutFlags.settle

/** These commands do not watch pods. */
export function settleOf({ settle }: { settle: string }): Waits {
  return { settleMs: parseDurationFlag('settle', settle, { min: 0, max: DAY }), readyTimeoutMs: 0 }
}
