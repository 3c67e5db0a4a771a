import { Flags } from '@oclif/core'
import { stdoutColour } from '../../../core/cli/colour.js'
import { day, printable, shellQuote } from '../../../lib/text.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { summarizeCa } from '../show.js'

export const keepingFlags = {
  encrypt: Flags.boolean({ summary: 'Put a passphrase on the stored key, from CERTLET_PASSPHRASE or a prompt.' }),
  'key-on-control-planes': Flags.boolean({
    summary: "Give control planes the key even if it is encrypted, signed by another CA, or the cluster's own.",
    allowNo: true,
  }),
}

export function commandIn(dir: string, step: string): string {
  return `certlet ${step}${dir === '.' ? '' : ` --dir ${/^[\w./-]+$/.test(dir) ? dir : shellQuote(dir)}`}`
}

export function caFacts(certificate: Certificate): string {
  const { subject, key } = summarizeCa(certificate)
  return `${subject}, ${key}, valid until ${day(certificate.notAfter)}`
}

export function caText(done: string, notices: readonly string[], next: string): string {
  return [
    `${stdoutColour.green('✔')} ${printable(done)}`,
    ...notices.map((notice) => `${stdoutColour.yellow('!')} ${notice}`),
    `Next: ${stdoutColour.bold(printable(next))}`,
  ].join('\n')
}
