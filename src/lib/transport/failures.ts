import { createHash } from 'node:crypto'
import { CertletError } from '../errors.js'
import { hostPort } from '../net/dial.js'
import { printable, shorten } from '../text.js'

/** The end of a program's output, made safe for a message. */
export function lastLines(output: string, lines = 2): string {
  const kept = output
    .slice(-4096)
    .split(/[\r\n]+/)
    .map((line) => line.trim())
    .filter(Boolean)
  return printable(shorten(kept.slice(-lines).join('; '), 300))
}

export function unreachable(address: string, reason: string, cause?: unknown): CertletError {
  return new CertletError(
    'unreachable',
    `cannot reach ${printable(address)}: ${reason}`,
    'Check that the machine is up and accepts SSH from here, at that address and port. For a recorded node, node edit changes them.',
    { cause },
  )
}

export function connectionLost(): CertletError {
  return new CertletError(
    'connection-lost',
    'the connection to the node was lost',
    'See what the node serves now with: certlet certs status NAME',
  )
}

/** Has `close` called when `signal` aborts. If it has aborted already, calls it at once and throws. */
export function closeOnAbort(signal: AbortSignal, close: () => void): void {
  if (signal.aborted) {
    close()
    throw connectionLost()
  }
  signal.addEventListener('abort', close)
}

export function timedOut(timeoutMs: number): CertletError {
  return new CertletError(
    'timeout',
    `the node did not answer within ${timeoutMs / 1000}s`,
    'See what it serves now with: certlet certs status NAME. A slow node needs a longer --timeout.',
  )
}

export function noForwarding(server: string): CertletError {
  return new CertletError(
    'no-forwarding',
    `the SSH server of ${printable(server)} does not allow TCP forwarding`,
    'Set AllowTcpForwarding to "local" in its sshd_config, and check PermitOpen and the options in authorized_keys.',
  )
}

export function tunnelRefused(server: string, host: string, port: number): CertletError {
  return new CertletError(
    'tunnel-refused',
    `nothing answers at ${printable(hostPort(host, port))} when dialled from ${printable(server)}`,
    'Check that the service is running and listens on that address.',
  )
}

/** A machine's identity for messages. A host key is shown by its fingerprint, as `ssh-keygen -l` prints it. */
export function describeIdentity(identity: string): string {
  const [type = '', blob] = identity.split(' ')
  if (type === 'machine' || !blob) return printable(shorten(identity))
  const digest = createHash('sha256').update(Buffer.from(blob, 'base64')).digest('base64')
  return `${printable(shorten(type))} SHA256:${digest.replace(/=+$/, '')}`
}

export function refuseOtherMachine(machine: string, identity: string, pin: string | undefined): void {
  if (pin === undefined || pin === identity) return
  throw new CertletError(
    'other-machine',
    `${printable(machine)} is not the machine that was bootstrapped: it shows ${describeIdentity(identity)}, ` +
      `not ${describeIdentity(pin)}`,
    'If the node was reinstalled or replaced, run: certlet node bootstrap NAME --replace',
  )
}
