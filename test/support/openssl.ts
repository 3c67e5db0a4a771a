import { spawnSync } from 'node:child_process'
import { createPublicKey, generateKeyPairSync } from 'node:crypto'
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'

/** Runs openssl in a folder of its own that holds `files`. Arguments are an array, or a string split at spaces. */
export function tryOpenssl(args, files = {}) {
  const cwd = mkdtempSync(join(tmpdir(), 'certlet-openssl-'))
  try {
    for (const [name, content] of Object.entries(files)) writeFileSync(join(cwd, name), content)
    const words = Array.isArray(args) ? args : args.split(' ')
    const { error, status, stdout, stderr } = spawnSync('openssl', words, { cwd, encoding: 'utf8' })
    if (error) throw new Error(`these tests need OpenSSL 3 on the PATH as "openssl": ${error.message}`)
    return { ok: status === 0, stdout, stderr }
  } finally {
    rmSync(cwd, { recursive: true, force: true })
  }
}

/** Its standard output; throws if it fails. */
export function openssl(args, files) {
  const { ok, stdout, stderr } = tryOpenssl(args, files)
  if (!ok) throw new Error(`openssl ${args} failed: ${stderr}`)
  return stdout
}

/** "OK", or openssl's complaint about a server's chain (PEM, leaf first). `name` is a DNS name or an address. */
export function opensslVerify(chain, ca, { name, at, strict = true, partial = false } = {}) {
  const args = ['verify', '-no-CApath', '-no-CAstore', '-CAfile', 'ca', '-untrusted', 'chain', '-purpose', 'sslserver']
  if (strict) args.push('-x509_strict')
  if (partial) args.push('-partial_chain')
  if (name) args.push(/:|^[\d.]+$/.test(name) ? '-verify_ip' : '-verify_hostname', name)
  if (at) args.push('-attime', String(Math.floor(at.getTime() / 1000)))
  const { ok, stdout, stderr } = tryOpenssl([...args, 'chain'], { ca, chain })
  return ok ? 'OK' : stderr + stdout
}

export const opensslText = (pem) => openssl('x509 -noout -text -in pem', { pem })

const KEY_COMMANDS = {
  p256: 'genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256',
  p384: 'genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-384',
  p521: 'genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-521',
  ed25519: 'genpkey -algorithm ED25519',
  rsa1024: 'genrsa -traditional 1024',
  rsa2048: 'genrsa -traditional 2048',
}

/** A private key in PEM; RSA comes as PKCS#1. */
export const opensslKey = (type = 'p256') => openssl(KEY_COMMANDS[type])

/** Where the key itself is not under test, this spares a process. */
const quickKey = () =>
  generateKeyPairSync('ec', {
    namedCurve: 'P-256',
    publicKeyEncoding: { type: 'spki', format: 'pem' },
    privateKeyEncoding: { type: 'pkcs8', format: 'pem' },
  }).privateKey

export function opensslRequest(key, subject = '/CN=test', options = []) {
  const config = '[req]\ndistinguished_name=dn\nstring_mask=default\n[dn]\n'
  return openssl(['req', '-new', '-config', 'config', '-key', 'key', '-subj', subject, ...options], { key, config })
}

export const CA_EXTENSIONS = ['basicConstraints=critical,CA:TRUE', 'keyUsage=critical,digitalSignature,keyCertSign']

/** One CSR for each subject, which spares a process. It gives only the name; the key is passed beside it. */
const requests = new Map()

/** `{ pem, key }`, signed by openssl: self-signed unless an `issuer` of the same shape is given. */
export function opensslCertificate({ subject, issuer, key = quickKey(), days = 30, extensions = [], options = [] }) {
  if (!requests.has(subject)) requests.set(subject, opensslRequest(key, subject))
  const publicKey = createPublicKey(key).export({ type: 'spki', format: 'pem' })
  const files = { key, publicKey, request: requests.get(subject), extensions: extensions.join('\n') }
  const signer = issuer ? ['-CA', 'ca', '-CAkey', 'cakey'] : ['-signkey', 'key']
  const args = [
    'x509',
    '-req',
    '-in',
    'request',
    '-force_pubkey',
    'publicKey',
    '-days',
    String(days),
    ...signer,
    ...options,
  ]
  if (extensions.length > 0) args.push('-extfile', 'extensions')
  return { pem: openssl(args, issuer ? { ...files, ca: issuer.pem, cakey: issuer.key } : files), key }
}

/** A CA as skuba leaves it: RSA, a PKCS#1 key, a PrintableString name and no key identifier. */
export function skubaCa() {
  const extensions = [...CA_EXTENSIONS, 'subjectKeyIdentifier=none', 'authorityKeyIdentifier=none']
  return opensslCertificate({ subject: '/CN=kubelet-ca', key: opensslKey('rsa2048'), days: 3650, extensions })
}
