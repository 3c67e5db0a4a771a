import { CertletError } from '../../errors.js'
import { printable } from '../../text.js'
import { lastWords } from '../failures.js'

export const START_THE_AGENT = 'Check that the guest is running, and qemu-guest-agent inside it.'
const SELINUX =
  "On the RHEL family SELinux also confines the agent, which may then neither write the kubelet's files nor restart " +
  'it: allow that (semanage permissive -a virt_qemu_ga_t), or use SSH.'

export function guestUnreachable(place: string, reason: string, hint = START_THE_AGENT): CertletError {
  return new CertletError('unreachable', `cannot reach the guest agent of ${printable(place)}: ${reason}`, hint)
}

/** The agent's own refusal of a command, from its words, however many programs passed them on. */
export function agentRefusal(place: string, said: string): CertletError | undefined {
  if (/frozen state/.test(said)) {
    return guestUnreachable(place, "the guest's file systems are frozen", 'Wait for its snapshot or backup to end.')
  }
  if (/guest-exec\S* has (been disabled|not been found)/.test(said)) {
    return new CertletError(
      'guest-exec-blocked',
      `the guest agent of ${printable(place)} does not allow guest-exec`,
      "Allow guest-exec and guest-exec-status in the agent's --allow-rpcs or --block-rpcs (on the RHEL family, in " +
        `/etc/sysconfig/qemu-ga), and restart qemu-guest-agent. ${SELINUX}`,
    )
  }
  return /Failed to execute child process/.test(said) ? noShell(place, said) : undefined
}

export function noShell(place: string, said: string): CertletError {
  return new CertletError(
    'no-shell',
    `the guest agent of ${printable(place)} could not run a script: ${lastWords(said) || 'it printed nothing'}`,
    `The guest must be Linux with /bin/sh and base64, and AppArmor must let its agent run them. ${SELINUX}`,
  )
}

export function notAnAgent(place: string): CertletError {
  return new CertletError(
    'bad-reply',
    `${printable(place)} does not answer as a QEMU guest agent does`,
    "Check that the target is the guest agent's channel, org.qemu.guest_agent.0.",
  )
}
