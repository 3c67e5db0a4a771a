import { readSmallFile } from '../../../core/folder/pem-file.js'
import { codeOf, InputError, messageOf } from '../../../lib/errors.js'
import { printable } from '../../../lib/text.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { readCertificatesAndKeys } from '../../../lib/x509/file-formats.js'
import { holdsPemKey } from '../../../lib/x509/keys.js'

/** The certificates of a PEM, DER or PKCS#7 file, each once. `ifMissing` is the hint for a file that is not there. */
export function readProxyCa(path: string, ifMissing: string): Certificate[] {
  const refusal = (cause: string, hint: string) =>
    new InputError('bad-proxy-ca', printable(`cannot use ${path} as the proxy's CA: ${cause}`), hint)
  const withKey = () =>
    refusal('it holds a private key', 'Give the certificate alone: the file goes into git and onto every node.')
  try {
    const bytes = readSmallFile(path)
    if (holdsPemKey(bytes)) throw withKey()
    const { certificates, keys } = readCertificatesAndKeys(bytes, '')
    if (keys.length > 0) throw withKey()
    if (certificates.length === 0) throw new Error('it holds no certificate')
    return [...new Map(certificates.map((each) => [each.fingerprint, each])).values()]
  } catch (error) {
    if (codeOf(error) === 'bad-proxy-ca') throw error
    if (codeOf(error) === 'wrong-passphrase') throw withKey()
    if (codeOf(error) === 'ENOENT') throw refusal('there is no such file', ifMissing)
    throw refusal(messageOf(error), "Give the CA's certificate, or a bundle, as PEM or DER.")
  }
}
