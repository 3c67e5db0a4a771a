import { CertletError } from '../../lib/errors.js'
import type { Reply } from './reply.js'

/** What the node's store knows of certlet's last restart of the kubelet, from whichever checkout. */
export type LastRestart = ReturnType<typeof readLastRestart>

interface KubeletState {
  listener: string | undefined
  lastRestart: LastRestart
}

export const READ_THE_LOG = "Read the kubelet's log on the node: journalctl -u kubelet"

export function readLastRestart(reply: Reply) {
  return {
    /** No run has watched the kubelet stay up since that restart, or it has just crashed. */
    unsettled: reply.has('unsettled'),
    /** The kubelet did not stay up, and the node undid the change by itself. */
    undone: reply.has('undone'),
    /** The kubelet is down, and that restart may be why. */
    leftDown: reply.has('left-down'),
    /** The kubelet is down on a host that has joined a cluster, or on which it has served. */
    downOnJoined: reply.has('joined'),
    /** The generation on which the kubelet last stayed up. Set only after a restart that failed or was not watched. */
    lastGood: reply.generation('last-good'),
  }
}

/** Whether a change must end with a running kubelet. One that was stopped on purpose, or never ran, is left so. */
export function mustRun({ listener, lastRestart }: KubeletState): boolean {
  return listener !== undefined || lastRestart.leftDown
}

/** The error for a kubelet that should run, and that a change will not start. */
export function kubeletDownError({ lastRestart }: KubeletState, restart = true): CertletError | undefined {
  if (lastRestart.leftDown ? restart : !lastRestart.downOnJoined) return undefined
  const hint = `Start it with: systemctl start kubelet. ${READ_THE_LOG}`
  return new CertletError('kubelet-down', 'the kubelet should be running, and is not', hint)
}
