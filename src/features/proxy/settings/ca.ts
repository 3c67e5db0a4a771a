import { existsSync } from 'node:fs'
import { join, resolve } from 'node:path'
import { type ClusterFolder, pathIn } from '../../../core/folder/folder.js'
import { readSmallFile } from '../../../core/folder/pem-file.js'
import { caCopyText, readCaCopy, STORED_CA } from '../../../core/proxy/store.js'
import { codeOf, InputError, messageOf } from '../../../lib/errors.js'
import { day, printable } from '../../../lib/text.js'
import { type Certificate, toPem } from '../../../lib/x509/certificate.js'
import { readCertificatesAndKeys } from '../../../lib/x509/file-formats.js'
import { holdsPemKey } from '../../../lib/x509/keys.js'

/** Checks --ca-file, and returns the text of the folder's copy. Undefined if the file is at that path already. */
export function copyOfCa(dir: string, file: string, notices: string[]): string | undefined {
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
  if (resolve(file) === path) return undefined
  if (existsSync(path) && readCaCopy(dir) === undefined)
    throw refusal(`${path} was not written by certlet, and the copy of the CA would replace it`, 'Move it aside.')
  return caCopyText(certificates)
}

/** The certificates of the folder's caFile, as PEM. */
export function readFolderCa({ dir, settings }: ClusterFolder): string | undefined {
  const caFile = settings.proxy?.caFile
  const ifMissing = 'Restore it from git, or run: certlet proxy set --ca-file FILE'
  return caFile && toPem(readProxyCa(pathIn(dir, caFile), ifMissing))
}

/** The certificates of a PEM, DER or PKCS#7 file, each once. `ifMissing` is the hint for a file that is not there. */
function readProxyCa(path: string, ifMissing: string): Certificate[] {
  const refusal = (cause: string, hint: string) =>
    new InputError('bad-proxy-ca', printable(`cannot use ${path} as the proxy's CA: ${cause}`), hint)
  const holdsKey = () =>
    refusal('it holds a private key', 'Give the certificate alone: the file goes into git and onto every node.')
  try {
    const bytes = readSmallFile(path)
    if (holdsPemKey(bytes)) throw holdsKey()
    const { certificates, keys } = readCertificatesAndKeys(bytes, '')
    if (keys.length > 0) throw holdsKey()
    if (certificates.length === 0) throw new Error('it holds no certificate')
    return [...new Map(certificates.map((each) => [each.fingerprint, each])).values()]
  } catch (error) {
    if (codeOf(error) === 'bad-proxy-ca') throw error
    if (codeOf(error) === 'wrong-passphrase') throw holdsKey()
    if (codeOf(error) === 'ENOENT') throw refusal('there is no such file', ifMissing)
    throw refusal(messageOf(error), "Give the CA's certificate, or a bundle, as PEM or DER.")
  }
}
