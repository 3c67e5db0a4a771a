import { setTimeout as sleep } from 'node:timers/promises'
import { formatDuration, SECOND } from '../../lib/duration.js'
import { CertletError } from '../../lib/errors.js'
import type { RemoteNode } from './remote-node.js'
import { badReply } from './reply.js'
import type { NodeScript } from './script.js'

/** What a change restarted, and so must keep its process while the node settles. */
export interface Watched {
  node: RemoteNode
  /** `kubelet` (only one that serves), `kube-apiserver` (the static pod), or any systemd unit. */
  units: readonly string[]
  /** UNIT=PROCESS for each, as the transaction saw them. Without it, the watch starts from the present processes. */
  instances?: string | undefined
}

const WATCH_UNITS: NodeScript = { entry: 'watch_units', uses: ['watch'] }

/** The longest that one command watches, and so the longest that an interrupt waits. */
const SLICE_SECONDS = 15

/** Throws as soon as a unit loses its process. False if an interrupt cut the watch short. */
export async function watchUnits(
  { node, units, instances = '' }: Watched,
  settleMs: number,
  interrupt?: AbortSignal,
): Promise<boolean> {
  await sleep(settleMs % SECOND)
  let left = Math.floor(settleMs / SECOND)
  do {
    if (!/^[\w@.:= -]{0,2000}$/.test(instances)) throw badReply('it names no processes')
    const seconds = Math.min(left, SLICE_SECONDS)
    left -= seconds
    const timeouts = 1 + Math.ceil((seconds * SECOND) / node.options.timeoutMs)
    const parameters = { units: units.join(' '), instances, seconds, is_last: left === 0 }
    const reply = await node.run(WATCH_UNITS, parameters, timeouts)
    if (reply.has('exited')) throw didNotSettle(reply.text('exited') ?? '', settleMs)
    instances = reply.text('instances') ?? ''
    if (!instances) throw badReply('it names no processes')
  } while (left > 0 && !interrupt?.aborted)
  return left === 0
}

export function didNotSettle(reportedUnit: string, settleMs: number): CertletError {
  const unit = /^[\w@.-]{1,64}$/.test(reportedUnit) ? reportedUnit : 'kubelet'
  const log = unit === 'kube-apiserver' ? 'see /var/log/pods' : `journalctl -u ${unit}`
  return new CertletError(
    'did-not-settle',
    `${unit} exited or was restarted within ${formatDuration(settleMs)} of its restart`,
    `Read its log on the node: ${log}`,
  )
}
