import { setTimeout as sleep } from 'node:timers/promises'
import { formatDuration, SECOND } from '../../lib/duration.js'
import { CertletError } from '../../lib/errors.js'
import type { RemoteNode } from './remote-node.js'
import { badReply } from './reply.js'

/** What a change restarted, and so must keep its process while the node settles. */
export interface Watched {
  node: RemoteNode
  /** `kubelet` (only one that serves), `kube-apiserver` (the static pod), or any systemd unit. */
  units: readonly string[]
}

/** The longest that one command watches, and so the longest that an interrupt waits. */
const SLICE_SECONDS = 15

/** Throws as soon as a unit loses its process. False if an interrupt cut the watch short. */
export async function watchUnits(
  { node, units }: Watched,
  settleMs: number,
  interrupt?: AbortSignal,
): Promise<boolean> {
  await sleep(settleMs % SECOND)
  let left = Math.floor(settleMs / SECOND)
  let instances = ''
  do {
    const seconds = Math.min(left, SLICE_SECONDS)
    left -= seconds
    const steps = 1 + Math.ceil((seconds * SECOND) / node.options.timeoutMs)
    const parameters = { units: units.join(' '), instances, seconds, is_last: left === 0 }
    const reply = await node.runAgainIfDropped('watch_units', parameters, steps)
    const exited = units.find((unit) => unit === reply.text('exited'))
    if (exited) throw notStayingUp(exited, settleMs)
    instances = reply.text('instances') ?? ''
    if (!/^[\w@.:= -]{1,2000}$/.test(instances)) throw badReply('it names no processes')
  } while (left > 0 && !interrupt?.aborted)
  return left === 0
}

function notStayingUp(unit: string, settleMs: number): CertletError {
  const log = unit === 'kube-apiserver' ? 'see /var/log/pods' : `journalctl -u ${unit}`
  return new CertletError(
    'did-not-settle',
    `${unit} exited or was started anew within ${formatDuration(settleMs)} of its restart`,
    `Read its log on the node: ${log}`,
  )
}
