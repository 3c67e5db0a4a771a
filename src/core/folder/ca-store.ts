import type { KeyObject } from 'node:crypto'
import { existsSync, statSync } from 'node:fs'
import { join, resolve } from 'node:path'
import { codeOf, InputError, messageOf, tryOr } from '../../lib/errors.js'
import { day, printable } from '../../lib/text.js'
import type { Prompter } from '../../lib/transport/prompt-clock.js'
import { type Certificate, type Chain, matchesKey, parseCertificates } from '../../lib/x509/certificate.js'
import { appendedPublicKey, encryptKey } from '../../lib/x509/encrypted-key.js'
import { REPLACE_CA } from '../../lib/x509/issue.js'
import { describeKey, isEncryptedKey, keyToPem, parsePrivateKey } from '../../lib/x509/keys.js'
import { canSign } from '../../lib/x509/signature.js'
import { unlock } from './passphrase.js'
import { readPemFile } from './pem-file.js'

export interface SigningKey {
  key: KeyObject
  /** The passphrase that decrypted it, if its file is encrypted. */
  passphrase?: string
}

export interface SigningCa extends SigningKey {
  certificate: Certificate
}

export const caCertificatePath = (dir: string): string => join(dir, 'pki', 'kubelet-ca.crt')
export const caKeyPath = (dir: string): string => join(dir, 'pki', 'kubelet-ca.key')
export const caChainPath = (dir: string): string => join(dir, 'pki', 'kubelet-ca-chain.crt')
export const caRequestPath = (dir: string): string => join(dir, 'pki', 'kubelet-ca.csr')

const RESTORE_CERTIFICATE = 'Restore it from git, or from /var/lib/kubelet/pki/kubelet-ca.crt on any node.'
const FIND_KEY = 'Give the key with --ca-key-file. If a control plane has it, run: certlet pki import --from-node NAME'

/** The CAs that the cluster trusts; the first one signs. Needs no key, and does not check their dates. */
export function readBundle(dir: string): Chain {
  const path = caCertificatePath(dir)
  if (existsSync(path)) return readCertificates(path, RESTORE_CERTIFICATE)
  refusePendingCaRequest(dir)
  const hint = 'Run certlet pki init, or name the cluster folder with --dir.'
  throw new InputError('no-ca', `there is no kubelet CA in ${printable(resolve(dir))}`, hint)
}

/** For a folder without a CA certificate: refuses if it has a CSR that is waiting to be signed. */
export function refusePendingCaRequest(dir: string): void {
  if (!existsSync(caRequestPath(dir))) return
  throw new InputError(
    'ca-awaited',
    `the kubelet CA has no certificate yet: ${printable(caRequestPath(dir))} is waiting to be signed`,
    'Have that request signed as a CA, then run: certlet pki import CERTIFICATE. For a self-signed CA, delete the request and run certlet pki init.',
  )
}

/** The certificates that a kubelet sends after its leaf. */
export function readChain(dir: string): Certificate[] {
  return existsSync(caChainPath(dir)) ? readCertificates(caChainPath(dir), 'Restore it from git.') : []
}

function readCertificates(path: string, hint: string): Chain {
  try {
    const [first, ...rest] = parseCertificates(readPemFile(path))
    if (!first) throw new Error('it holds no certificate in PEM')
    // Decode each key now, while an error can still name the file.
    for (const { publicKey } of [first, ...rest]) describeKey(publicKey)
    return [first, ...rest]
  } catch (cause) {
    throw new InputError('bad-ca', `cannot use ${printable(path)}: ${messageOf(cause)}`, hint, { cause })
  }
}

/** Calls `use` with the text of `keyFile`, which may be a pipe, or else of the folder's own key. */
function withKeyText<T>(dir: string, keyFile: string | undefined, use: (text: string) => T): T {
  const path = keyFile || caKeyPath(dir)
  // In CI it is easy to pass a secret where its path belongs. The error must not repeat it.
  if (looksLikeKey(path)) {
    const hint = 'Write the key to a file, or pipe it in with --ca-key-file /dev/stdin.'
    throw new InputError('bad-ca-key', '--ca-key-file takes the path of a key, not the key itself', hint)
  }
  try {
    const text = readPemFile(path)
    if (isEncryptedKey(text) && !/-END [A-Z ]*PRIVATE KEY-/.test(text)) throw new Error('it is cut short')
    return use(text)
  } catch (cause) {
    if (codeOf(cause) === 'wrong-passphrase') throw cause
    if (codeOf(cause) === 'ENOENT')
      throw new InputError('no-ca-key', `there is no CA key at ${printable(path)}`, FIND_KEY)
    const message = `cannot use the CA key ${printable(path)}: ${messageOf(cause)}`
    throw new InputError('bad-ca-key', message, FIND_KEY, { cause })
  }
}

export const looksLikeKey = (path: string): boolean => /PRIVATE KEY|\n|^[\w+/=]{160,}$/.test(path) && !existsSync(path)

export function checkCaKeyType(key: KeyObject): KeyObject {
  if (canSign(key)) return key
  throw new Error(`it is ${describeKey(key)}, and a CA needs RSA of 2048 bits or more, or ECDSA`)
}

/** The key in `keyFile`, or else the folder's own. Asks for its passphrase if it has one. */
export async function readCaKey(dir: string, keyFile: string | undefined, prompter?: Prompter): Promise<SigningKey> {
  const read = (passphrase?: string) =>
    withKeyText(dir, keyFile, (text) => checkCaKeyType(parsePrivateKey(text, passphrase)))
  if (!withKeyText(dir, keyFile, isEncryptedKey)) return { key: read() }
  const what = `the CA key ${printable(keyFile || caKeyPath(dir))}`
  return unlock(prompter, what, (passphrase) => ({ key: read(passphrase), passphrase }))
}

/** Never asks for a passphrase. For an encrypted key, `key` is the public key if the file includes it. */
export function inspectCaKey(
  dir: string,
  keyFile: string | undefined,
): { key: KeyObject | undefined; encrypted: boolean } {
  return withKeyText(dir, keyFile, (text) =>
    isEncryptedKey(text)
      ? { key: appendedPublicKey(text), encrypted: true }
      : { key: checkCaKeyType(parsePrivateKey(text)), encrypted: false },
  )
}

export const holdsEncryptedKey = (path: string): boolean => tryOr(false, () => isEncryptedKey(readPemFile(path)))

/** The contents of a key file. */
export function keyFileText(key: KeyObject, passphrase?: string): string {
  return passphrase === undefined ? keyToPem(key) : encryptKey(key, passphrase)
}

/** Why this certificate cannot sign now, regardless of its key. */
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

function refuseMismatch(dir: string, keyFile: string | undefined, certificate: Certificate, key: KeyObject): void {
  if (matchesKey(certificate, key)) return
  const cause = `the CA key ${keyFile || caKeyPath(dir)} does not match ${caCertificatePath(dir)}`
  throw new InputError('ca-key-mismatch', printable(cause), FIND_KEY)
}

/** Throws unless this certificate's key is available, as far as can be checked without a passphrase. */
export function checkCaKey(
  dir: string,
  keyFile: string | undefined,
  certificate: Certificate,
): 'matches' | 'encrypted' {
  const { key, encrypted } = inspectCaKey(dir, keyFile)
  if (key) refuseMismatch(dir, keyFile, certificate, key)
  return encrypted ? 'encrypted' : 'matches'
}

/** Reads the CA key and checks that it matches the certificate. Does not check the certificate's dates. */
export async function readSigningKey(
  dir: string,
  keyFile: string | undefined,
  certificate: Certificate,
  prompter?: Prompter,
): Promise<SigningKey> {
  const signing = await readCaKey(dir, keyFile, prompter)
  refuseMismatch(dir, keyFile, certificate, signing.key)
  return signing
}

export async function readSigningCa(dir: string, keyFile: string | undefined, prompter?: Prompter): Promise<SigningCa> {
  const [certificate] = readBundle(dir)
  const problem = caProblem(dir, certificate)
  if (problem) throw problem
  return { certificate, ...(await readSigningKey(dir, keyFile, certificate, prompter)) }
}

/** Problems that do not stop the CA from signing. */
export function caWarnings(dir: string, certificate: Certificate, leafLifetimeMs: number, now = new Date()): string[] {
  const warnings: string[] = []
  const left = certificate.notAfter.getTime() - now.getTime()
  if (left > 0 && left < leafLifetimeMs) {
    warnings.push(`the CA ends on ${day(certificate.notAfter)}, and every certificate with it; replace it before then`)
  }
  if ((statSync(caKeyPath(dir), { throwIfNoEntry: false })?.mode ?? 0) & 0o077) {
    warnings.push(`others can read the CA key; run: chmod 600 ${printable(caKeyPath(dir))}`)
  }
  for (const path of certificateFilesWithKey(dir))
    warnings.push(`${printable(path)} holds a private key, and git does not ignore it; move the key out of that file`)
  return warnings
}

/** Certificate files that hold a private key. They belong in git, so no ignore rule can protect that key. */
export function certificateFilesWithKey(dir: string): string[] {
  const holdsKey = (path: string): boolean => existsSync(path) && readPemFile(path).includes('PRIVATE KEY-----')
  return [caCertificatePath(dir), caChainPath(dir)].filter(holdsKey)
}

/** Where the key of a CA lies while that CA does not sign. The folder's .gitignore covers `*.key.*`. */
export function keptKeyPath(dir: string, { fingerprint }: Certificate): string {
  return `${caKeyPath(dir)}.${fingerprint.slice(0, 16)}`
}
