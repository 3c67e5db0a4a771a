import { type ClusterFolder, pathIn } from '../../core/folder/folder.js'
import type { ProxySettings } from '../../core/folder/model.js'
import { readSmallFile } from '../../core/folder/pem-file.js'
import { codeOf, InputError, messageOf } from '../../lib/errors.js'
import { printable } from '../../lib/text.js'
import type { Certificate } from '../../lib/x509/certificate.js'
import { toPem } from '../../lib/x509/certificate.js'
import { readCertificatesAndKeys } from '../../lib/x509/file-formats.js'
import { holdsPemKey } from '../../lib/x509/keys.js'

export interface ProxyConfig extends ProxySettings {
  /** The certificates of caFile, as PEM. */
  ca: string | undefined
}

/** Undefined if no proxy is set. */
export function readProxyConfig({ dir, settings: { proxy } }: ClusterFolder): ProxyConfig | undefined {
  const ifMissing = 'Restore it from git, or run: certlet proxy set --ca-file FILE'
  return proxy && { ...proxy, ca: proxy.caFile && toPem(readProxyCa(pathIn(dir, proxy.caFile), ifMissing)) }
}

/** The certificates of a PEM, DER or PKCS#7 file, each once. `ifMissing` is the hint for a file that is not there. */
export function readProxyCa(path: string, ifMissing: string): Certificate[] {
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
