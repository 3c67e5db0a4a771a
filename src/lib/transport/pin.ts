import { createHash } from 'node:crypto'
import { CertletError } from '../errors.js'
import { printable, shorten } from '../text.js'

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
