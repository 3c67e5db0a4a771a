import { existsSync } from 'node:fs'
import { join, resolve } from 'node:path'
import { caCopyText, readCaCopy, STORED_CA } from '../../../core/proxy/store.js'
import { InputError } from '../../../lib/errors.js'
import { day, printable } from '../../../lib/text.js'
import { readProxyCa } from './read-ca.js'

/** The text of the folder's copy; undefined if `file` is in the copy's place already. */
export function copyOfCa(dir: string, file: string, notices: string[]): string | undefined {
  const refusal = (cause: string, hint: string) => new InputError('bad-proxy-ca', printable(cause), hint)
  const certificates = readProxyCa(file, 'Check the path.')
  const now = new Date()
  for (const certificate of certificates) {
    const { subject, notBefore, notAfter } = certificate
    if (notAfter < now) {
      const hint = "Take it out of the bundle, or get the proxy's current CA."
      throw refusal(`${file} holds a certificate that expired on ${day(notAfter)}: ${subject}`, hint)
    }
    if (notBefore > now) notices.push(`${subject} is not valid before ${day(notBefore)}.`)
  }
  // Go takes a proxy's self-signed certificate as a root, CA or not.
  if (!certificates.some((each) => each.isCa || each.subjectDer.equals(each.issuerDer)))
    throw refusal(`${file} holds no CA`, `Give the certificate of its issuer: ${certificates[0]?.issuer}.`)
  const place = join(dir, STORED_CA)
  if (resolve(file) === place) return undefined
  if (existsSync(place) && readCaCopy(dir) === undefined)
    throw refusal(`${place} was not written by certlet, and is where the copy goes`, 'Move it aside.')
  return caCopyText(certificates)
}
