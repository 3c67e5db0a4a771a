// The CAs that this machine trusts. Node.js has a list of its own, which lacks a company's CA and keeps one that the
// administrator has removed. So this reads the same paths as Go's crypto/x509, like kubectl and vault.

import { readdirSync, readFileSync, statSync } from 'node:fs'
import { join } from 'node:path'
import tls from 'node:tls'
import { tryOr } from '../errors.js'

/** Only the first that exists is read. */
const BUNDLES = [
  '/etc/ssl/certs/ca-certificates.crt',
  '/etc/pki/tls/certs/ca-bundle.crt',
  '/etc/ssl/ca-bundle.pem',
  '/etc/pki/tls/cacert.pem',
  '/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem',
  '/etc/ssl/cert.pem',
]
const FOLDERS = ['/etc/ssl/certs', '/etc/pki/tls/certs']
const MAX_FILE_BYTES = 16 * 1024 * 1024

/** In PEM, one certificate each, so that OpenSSL skips a damaged one and still reads the rest. */
export function systemRoots({ SSL_CERT_FILE, SSL_CERT_DIR, NODE_EXTRA_CA_CERTS } = process.env): string[] {
  const bundle = SSL_CERT_FILE || BUNDLES.find(isSmallFile)
  const folders = SSL_CERT_DIR ? SSL_CERT_DIR.split(':') : FOLDERS
  const found = certificatesIn([bundle, ...folders.flatMap(filesIn)])
  const isChosen = Boolean(SSL_CERT_FILE || SSL_CERT_DIR)
  // A slim container has no roots at all.
  const builtIn = found.length > 0 ? [] : tls.rootCertificates
  const others = isChosen ? [] : [...builtIn, ...keychainRoots()]
  return [...new Set([...found, ...others, ...certificatesIn([NODE_EXTRA_CA_CERTS])])]
}

/** Skips a path that is not a file, cannot be read or holds no certificate. */
export function certificatesIn(paths: readonly (string | undefined)[]): string[] {
  return paths.flatMap((path) => {
    const text = path && isSmallFile(path) ? tryOr('', () => readFileSync(path, 'latin1')) : ''
    return text.match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g) ?? []
  })
}

/** macOS keeps its roots in no file. Node.js reads them from 22.15 on. */
function keychainRoots(): string[] {
  const { getCACertificates } = tls as { getCACertificates?: (type: string) => string[] }
  return (process.platform === 'darwin' && getCACertificates?.('system')) || []
}

const filesIn = (folder: string): string[] => tryOr([], () => readdirSync(folder).map((name) => join(folder, name)))

function isSmallFile(path: string): boolean {
  const found = tryOr(undefined, () => statSync(path))
  return found?.isFile() === true && found.size <= MAX_FILE_BYTES
}
