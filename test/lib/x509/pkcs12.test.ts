import { createPrivateKey } from 'node:crypto'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import forge from 'node-forge'
import { expect, onTestFinished, test, vi } from 'vitest'
import * as der from '../../../src/lib/x509/der.js'
import { readCertificatesAndKeys } from '../../../src/lib/x509/file-formats.js'
import { holdsPemKey } from '../../../src/lib/x509/keys.js'
import { scratch } from '../../support/cli.js'
import { openssl, opensslCertificate } from '../../support/openssl.js'

const PASSWORD = 'pä鍵🔑'
const pair = opensslCertificate({ subject: '/CN=a' })

function exported(command) {
  const path = join(scratch(), 'out')
  openssl(`${command} -provider legacy -provider default -passout pass:${PASSWORD} -out ${path}`, pair)
  return readFileSync(path)
}

const pkcs12 = (options) => exported(`pkcs12 -export -in pem -inkey key -iter 10 ${options}`)
const pkcs8 = (options) => exported(`pkcs8 -topk8 -in key -outform DER ${options}`)

test.each(['AES-192-CBC', 'DES-EDE3-CBC', 'PBE-SHA1-3DES', 'PBE-SHA1-2DES', 'PBE-SHA1-RC2-128', 'PBE-SHA1-RC2-40'])(
  'a key and a certificate under %s are decrypted, and only with their password',
  (scheme) => {
    const options = `-keypbe ${scheme} -certpbe ${scheme}`
    const { certificates, keys } = readCertificatesAndKeys(pkcs12(options), PASSWORD)
    expect(certificates.map(({ pem }) => pem)).toEqual([pair.pem])
    expect(keys[0].equals(createPrivateKey(pair.key))).toBe(true)
    expect(() => readCertificatesAndKeys(pkcs12(`${options} -nomac`), 'wrong')).toThrow('does not open it')
  },
)

test.each([
  ['RC4', () => pkcs12('-certpbe PBE-SHA1-RC4-128')],
  ['an MD5 MAC', () => pkcs12('-macalg md5')],
  ['scrypt', () => pkcs8('-scrypt')],
])('%s is refused as unsupported, not as a wrong password', (_, make) => {
  expect(() => readCertificatesAndKeys(make(), PASSWORD)).toThrow('does not support')
})

test.each(['hmacWithSHA1', 'hmacWithSHA256', 'hmacWithSHA384', 'hmacWithSHA512'])(
  "PBKDF2 with %s does not run on node-forge's slow HMAC",
  (prf) => {
    const hmac = vi.spyOn(forge.hmac, 'create')
    onTestFinished(() => hmac.mockRestore())
    const [key] = readCertificatesAndKeys(pkcs8(`-v2 aes256 -v2prf ${prf}`), PASSWORD).keys
    expect(key.equals(createPrivateKey(pair.key))).toBe(true)
    expect(readCertificatesAndKeys(pkcs12('-certpbe AES-256-CBC'), PASSWORD).certificates).toHaveLength(1)
    expect(hmac).not.toHaveBeenCalled()
  },
)

/** Sets the last integer in the file, which is its iteration count, without the cost of deriving such a key. */
function withIterations(bytes, count) {
  const integersOf = (element) => {
    if (Array.isArray(element.value)) return element.value.flatMap(integersOf)
    return der.is(element, der.Type.INTEGER) ? [element] : []
  }
  const file = der.decode(bytes)
  integersOf(file).at(-1).value = Buffer.from(count.toString(16), 'hex').toString('latin1')
  return der.encode(file)
}

test.each([
  ['a MAC', () => pkcs12('-macalg sha256')],
  ['PBES2', () => pkcs8('-v2 aes256')],
  ['triple DES', () => pkcs8('-v1 PBE-SHA1-3DES')],
])('more than 2,000,000 iterations of %s are refused', (_, make) => {
  expect(() => readCertificatesAndKeys(withIterations(make(), 2_000_001), PASSWORD)).toThrow('1 to 2,000,000')
})

test('a key in UTF-16 without a BOM is not read, but is still recognised as a secret', () => {
  const bytes = Buffer.from(pair.key, 'utf16le')
  expect(() => readCertificatesAndKeys(bytes, '')).toThrow('without a byte-order mark')
  expect([holdsPemKey(bytes), holdsPemKey(Buffer.from(pair.pem))]).toEqual([true, false])
})
