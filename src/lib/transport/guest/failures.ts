import { CertletError } from '../../errors.js'
import { printable } from '../../text.js'
import { lastLines } from '../failures.js'

export const START_THE_AGENT = 'Check that the guest is running, and qemu-guest-agent inside it.'
const SELINUX =
  "On the RHEL family SELinux also confines the agent, which may then neither write the kubelet's files nor restart " +
  'it: allow that (semanage permissive -a virt_qemu_ga_t), or use SSH.'

export function guestUnreachable(target: string, reason: string, hint = START_THE_AGENT): CertletError {
  return new CertletError('unreachable', `cannot reach the guest agent of ${printable(target)}: ${reason}`, hint)
}

/** Recognises the agent's own errors, also inside the output of virsh or kubectl. */
export function agentRefusal(target: string, message: string): CertletError | undefined {
  if (/frozen state/.test(message)) {
    return guestUnreachable(target, "the guest's file systems are frozen", 'Wait for its snapshot or backup to end.')
  }
  if (/guest-exec\S* has (been disabled|not been found)/.test(message)) {
    return new CertletError(
      'guest-exec-blocked',
      `the guest agent of ${printable(target)} does not allow guest-exec`,
      "Allow guest-exec and guest-exec-status in the agent's --allow-rpcs or --block-rpcs (on the RHEL family, in " +
        `/etc/sysconfig/qemu-ga), and restart qemu-guest-agent. ${SELINUX}`,
    )
  }
  return /Failed to execute child process/.test(message) ? noShell(target, message) : undefined
}

export function noShell(target: string, message: string): CertletError {
  return new CertletError(
    'no-shell',
    `the guest agent of ${printable(target)} could not run a script: ${lastLines(message) || 'it printed nothing'}`,
    `The guest must be Linux with /bin/sh and base64, and AppArmor must let its agent run them. ${SELINUX}`,
  )
}

export function notAnAgent(target: string): CertletError {
  return new CertletError(
    'bad-reply',
    `${printable(target)} does not answer as a QEMU guest agent does`,
    "Check that the target is the guest agent's channel, org.qemu.guest_agent.0.",
  )
}
