import type { KeyObject } from 'node:crypto'
import { existsSync, statSync } from 'node:fs'
import { join, resolve } from 'node:path'
import { codeOf, InputError, messageOf } from '../errors.js'
import { day, printable } from '../text.js'
import { type Certificate, matchesKey, parseCertificates } from '../x509/certificate.js'
import { REPLACE_CA } from '../x509/issue.js'
import { describeKey, keyToPem, parsePrivateKey } from '../x509/keys.js'
import { canSign } from '../x509/signature.js'
import { readPemFile } from './pem-file.js'

export interface SigningCa {
  certificate: Certificate
  key: KeyObject
  /** PKCS#8, whatever the file held. */
  keyPem: string
}

export const caCertificatePath = (dir: string): string => join(dir, 'pki', 'kubelet-ca.crt')
export const caKeyPath = (dir: string): string => join(dir, 'pki', 'kubelet-ca.key')

const RESTORE_CERTIFICATE = 'Restore it from git, or from /var/lib/kubelet/pki/kubelet-ca.crt on any node.'
const FIND_KEY = 'Give the key with --ca-key-file. A control plane may have it, in /var/lib/kubelet/pki/kubelet-ca.key.'

/** The CAs that the cluster trusts; the first one signs. Needs no key, and does not mind their dates. */
export function readBundle(dir: string): [Certificate, ...Certificate[]] {
  const path = caCertificatePath(dir)
  if (!existsSync(path)) {
    const hint = 'Run certlet pki init, or name the cluster folder with --dir.'
    throw new InputError('no-ca', `there is no kubelet CA in ${printable(resolve(dir))}`, hint)
  }
  try {
    const [first, ...rest] = parseCertificates(readPemFile(path))
    if (!first) throw new Error('it holds no certificate in PEM')
    // Decoding each key now finds a damaged one while the file can still be named.
    for (const { publicKey } of [first, ...rest]) describeKey(publicKey)
    return [first, ...rest]
  } catch (cause) {
    throw new InputError('bad-ca', `cannot use ${printable(path)}: ${messageOf(cause)}`, RESTORE_CERTIFICATE, { cause })
  }
}

/** The key in `keyFile`, which may be a pipe, or else the folder's own. */
export function readCaKey(dir: string, keyFile: string | undefined): KeyObject {
  const path = keyFile || caKeyPath(dir)
  // CI systems make it easy to put a secret itself where its path belongs. It must not be echoed.
  if (/PRIVATE KEY|\n|^[\w+/=]{160,}$/.test(path) && !existsSync(path)) {
    const hint = 'Write the key to a file, or pipe it in with --ca-key-file /dev/stdin.'
    throw new InputError('bad-ca-key', '--ca-key-file takes the path of a key, not the key itself', hint)
  }
  try {
    const key = parsePrivateKey(readPemFile(path))
    if (!canSign(key)) throw new Error(`it is ${describeKey(key)}, and a CA needs RSA of 2048 bits or more, or ECDSA`)
    return key
  } catch (cause) {
    throw keyError(printable(path), cause)
  }
}

function keyError(path: string, cause: unknown): InputError {
  if (codeOf(cause) === 'ENOENT') return new InputError('no-ca-key', `there is no CA key at ${path}`, FIND_KEY)
  if (codeOf(cause) === 'key-encrypted') {
    const hint = 'Decrypt it on the way in: --ca-key-file <(openssl pkey -in FILE)'
    return new InputError('ca-key-encrypted', `the CA key ${path} is encrypted`, hint)
  }
  return new InputError('bad-ca-key', `cannot use the CA key ${path}: ${messageOf(cause)}`, FIND_KEY, { cause })
}

/** Why this certificate cannot sign now, whoever has its key. */
export function caProblem(dir: string, certificate: Certificate, now = new Date()): InputError | undefined {
  const { isCa, signsCertificates, subject, notBefore, notAfter } = certificate
  const path = printable(caCertificatePath(dir))
  if (!isCa || !signsCertificates) {
    const cause = `${path} begins with ${subject}, which is not a CA that may sign certificates`
    return new InputError('not-a-ca', cause, "Put the CA's certificate first in that file.")
  }
  if (now > notAfter) return new InputError('ca-expired', `the CA in ${path} expired on ${day(notAfter)}`, REPLACE_CA)
  if (now < notBefore) {
    const cause = `the CA in ${path} is not valid until ${notBefore.toISOString()}`
    return new InputError('ca-not-yet-valid', cause, "Check this machine's clock.")
  }
  return undefined
}

/** The CA's key, once it is known to be this certificate's. Pass `key` if it has been read: a pipe is read once. */
export function readMatchingKey(
  dir: string,
  keyFile: string | undefined,
  certificate: Certificate,
  key = readCaKey(dir, keyFile),
): KeyObject {
  if (matchesKey(certificate, key)) return key
  const cause = `the CA key ${keyFile || caKeyPath(dir)} does not match ${caCertificatePath(dir)}`
  throw new InputError('ca-key-mismatch', printable(cause), FIND_KEY)
}

export function readSigningCa(dir: string, keyFile: string | undefined): SigningCa {
  const [certificate] = readBundle(dir)
  const problem = caProblem(dir, certificate)
  if (problem) throw problem
  const key = readMatchingKey(dir, keyFile, certificate)
  return { certificate, key, keyPem: keyToPem(key) }
}

/** What does not stop the CA from signing, but should not go unsaid. */
export function caCautions(dir: string, certificate: Certificate, leafLifetimeMs: number, now = new Date()): string[] {
  const cautions: string[] = []
  const left = certificate.notAfter.getTime() - now.getTime()
  if (left > 0 && left < leafLifetimeMs) {
    cautions.push(`the CA ends on ${day(certificate.notAfter)}, and every certificate with it; replace it before then`)
  }
  if ((statSync(caKeyPath(dir), { throwIfNoEntry: false })?.mode ?? 0) & 0o077) {
    cautions.push(`others can read the CA key; run: chmod 600 ${printable(caKeyPath(dir))}`)
  }
  return cautions
}
