import { existsSync } from 'node:fs'
import { join, resolve } from 'node:path'
import { caCopyText, readCaCopy, STORED_CA } from '../../../core/proxy/store.js'
import { isNone } from '../../../core/proxy/values.js'
import { InputError } from '../../../lib/errors.js'
import { day, printable } from '../../../lib/text.js'
import { readProxyCa } from '../config.js'

/** Empty for "none". `copy` is the text to store, and is missing if the file is at that path already. */
export interface CaFlag {
  file?: string
  copy?: string
}

export function parseCaFlag(dir: string, file: string, notices: string[]): CaFlag {
  if (isNone(file)) return {}
  const refusal = (cause: string, hint: string) => new InputError('bad-proxy-ca', printable(cause), hint)
  const certificates = readProxyCa(file, 'Check the path.')
  const now = new Date()
  for (const { subject, notBefore, notAfter } of certificates) {
    if (notAfter < now) {
      const hint = "Take it out of the bundle, or get the proxy's current CA."
      throw refusal(`${file} holds a certificate that expired on ${day(notAfter)}: ${subject}`, hint)
    }
    if (notBefore > now) notices.push(`${subject} is not valid before ${day(notBefore)}.`)
  }
  // Go accepts a self-signed certificate as a root even if it is not marked as a CA.
  if (!certificates.some((each) => each.isCa || each.subjectDer.equals(each.issuerDer)))
    throw refusal(`${file} holds no CA`, `Give the certificate of its issuer: ${certificates[0]?.issuer}.`)
  const path = join(dir, STORED_CA)
  if (resolve(file) === path) return { file: STORED_CA }
  if (existsSync(path) && readCaCopy(dir) === undefined)
    throw refusal(`${path} was not written by certlet, and the copy of the CA would replace it`, 'Move it aside.')
  return { file: STORED_CA, copy: caCopyText(certificates) }
}
