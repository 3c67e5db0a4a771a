import { createPrivateKey, X509Certificate } from 'node:crypto'
import { chmodSync, existsSync, mkdirSync, rmSync, statSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { execa } from 'execa'
import { describe, expect, test } from 'vitest'
import { readSigningCa } from '../../../src/core/folder/ca-store.js'
import { DAY, YEAR } from '../../../src/lib/duration.js'
import { makeCa } from '../../../src/lib/x509/issue.js'
import { cli, entry, initialised, scratch, snapshot } from '../../support/cli.js'
import { openssl, opensslCertificate, opensslKey, opensslVerify, skubaCa } from '../../support/openssl.js'

const CRT = 'pki/kubelet-ca.crt'
const KEY = 'pki/kubelet-ca.key'
const skuba = skubaCa()
const key = opensslKey()
const madeAt = (offset) => makeCa(createPrivateKey(key), { now: new Date(Date.now() + offset) }).pem
const modeOf = ({ dir }, path) => statSync(join(dir, path)).mode & 0o777
const matches = (pem, privateKey) => new X509Certificate(pem).checkPrivateKey(createPrivateKey(privateKey))

function folderWith(files) {
  const certlet = cli()
  mkdirSync(join(certlet.dir, 'pki'))
  for (const [path, content] of Object.entries(files)) writeFileSync(join(certlet.dir, path), content, { mode: 0o600 })
  return certlet
}

describe('pki init', () => {
  test('makes a folder and a CA, and keeps both when run again', async () => {
    const certlet = cli()
    const { stdout } = await certlet.run(['pki', 'init', '--dir', 'a b/c'])
    expect(stdout).toContain("Next: certlet node bootstrap NAME --target ADDRESS --dir 'a b/c'")
    const pem = certlet.read(`a b/c/${CRT}`)
    expect(opensslVerify(pem, pem)).toBe('OK')
    expect(matches(pem, certlet.read(`a b/c/${KEY}`))).toBe(true)
    expect(modeOf(certlet, `a b/c/${KEY}`)).toBe(0o600)
    const before = snapshot(certlet.dir)
    const again = await certlet.ok(['pki', 'init', '--dir', 'a b/c', '--key-type', 'p384'])
    expect(again).toMatchObject({ created: false, ca: { subject: 'CN=kubelet-ca', key: 'ECDSA P-256' } })
    expect(again.notices).toEqual([expect.stringContaining('new CA only')])
    expect(snapshot(certlet.dir)).toEqual(before)
  })

  test('takes a key type and a lifetime', async () => {
    const certlet = cli()
    await certlet.ok('pki init --key-type rsa2048 --lifetime 30d')
    const { publicKey, validFrom, validTo } = new X509Certificate(certlet.read(CRT))
    expect(publicKey.asymmetricKeyDetails.modulusLength).toBe(2048)
    expect(Math.floor((Date.parse(validTo) - Date.parse(validFrom)) / DAY)).toBe(30)
  })

  test.each(['--key-type dsa', '--lifetime 10', '--lifetime 500y', '--ca-key-file absent'])(
    'refuses %s',
    async (flag) => {
      const certlet = cli()
      expect(await certlet.json(`pki init ${flag}`)).toMatchObject({ exitCode: 2 })
      expect(snapshot(certlet.dir)).toEqual({})
    },
  )

  test("adopts skuba's CA as it is, and closes its key to others", async () => {
    const certlet = folderWith({ [CRT]: skuba.pem, [KEY]: skuba.key })
    chmodSync(join(certlet.dir, KEY), 0o644)
    expect(await certlet.ok('pki init')).toMatchObject({ created: false, hasKey: true, ca: { key: 'RSA 2048' } })
    expect([certlet.read(CRT), certlet.read(KEY), modeOf(certlet, KEY)]).toEqual([skuba.pem, skuba.key, 0o600])
  })

  test('is content with a clone that has no key', async () => {
    const certlet = folderWith({ [CRT]: skuba.pem })
    expect(await certlet.ok('pki init')).toMatchObject({
      hasKey: false,
      notices: [expect.stringContaining('--ca-key-file')],
    })
    expect(snapshot(certlet.dir).pki).toEqual({ 'kubelet-ca.crt': skuba.pem })
  })

  test('finishes a run that was killed after writing the key', async () => {
    const certlet = folderWith({ [KEY]: key })
    await certlet.ok('pki init')
    expect(certlet.read(KEY)).toBe(key)
    expect(matches(certlet.read(CRT), key)).toBe(true)
  })

  test('makes a CA from a piped key, which it does not store', async () => {
    const certlet = cli()
    await certlet.ok('pki init --ca-key-file /dev/stdin', {}, { input: key })
    expect(matches(certlet.read(CRT), key)).toBe(true)
    expect(existsSync(join(certlet.dir, KEY))).toBe(false)
  })

  test.each([
    ['ca-key-mismatch', { [CRT]: skuba.pem, [KEY]: key }],
    ['ca-expired', { [CRT]: madeAt(-11 * YEAR), [KEY]: key }],
    ['bad-ca', { [CRT]: skuba.pem.slice(0, 300), [KEY]: skuba.key }],
    ['bad-ca-key', { [KEY]: key.slice(0, 100) }],
    [expect.stringContaining('config'), { 'certlet.yaml': 'nodes: [' }],
    ['ca-key-mismatch', { [KEY]: key, other: skuba.key }, { CERTLET_CA_KEY_FILE: 'other' }],
  ])('changes nothing on %s', async (code, files, env = {}) => {
    const certlet = folderWith(files)
    const before = snapshot(certlet.dir)
    expect(await certlet.json('pki init', env)).toMatchObject({ exitCode: 2, error: { code } })
    expect(snapshot(certlet.dir)).toEqual(before)
  })

  test('makes one CA when five run at once', async () => {
    const certlet = cli()
    const runs = await Promise.all(Array.from({ length: 5 }, () => certlet.ok('pki init')))
    expect(runs.filter(({ created }) => created)).toHaveLength(1)
    expect(new Set(runs.map(({ ca }) => ca.fingerprint)).size).toBe(1)
    expect(matches(certlet.read(CRT), certlet.read(KEY))).toBe(true)
  })

  test('gives the successor of a lost CA a name of its own, and says what follows', async () => {
    const certlet = await initialised()
    writeFileSync(join(certlet.dir, 'certlet.yaml'), 'version: 1\nnodes:\n  - name: a\n    target: 192.0.2.1\n')
    rmSync(join(certlet.dir, 'pki'), { recursive: true })
    const { ca, notices, next } = await certlet.ok('pki init')
    expect(ca.subject).toMatch(/^CN=kubelet-ca@\d{10}$/)
    expect(notices[0]).toContain('has 1 node but')
    expect(next).toBe('certlet certs rotate')
    expect(await certlet.ok('pki show')).toMatchObject({ nodes: 1 })
  })
})

describe('pki show', () => {
  test('agrees with OpenSSL', async () => {
    const certlet = await initialised()
    const judged = new X509Certificate(certlet.read(CRT))
    const fingerprint = judged.fingerprint256.replaceAll(':', '').toLowerCase()
    const ca = { fingerprint, notAfter: new Date(judged.validTo).toISOString(), pathLength: 1 }
    expect(await certlet.ok('pki show')).toMatchObject({ ca, keyStatus: 'matches', nodes: 0, issued: 0, problems: [] })
    expect((await certlet.run('pki show')).stdout).toMatch(new RegExp(`^SHA-256 +${fingerprint}$`, 'm'))
  })

  test('works with an expired CA and with a wrong key or none', async () => {
    const certlet = await initialised()
    writeFileSync(join(certlet.dir, CRT), madeAt(-11 * YEAR) + skuba.pem)
    expect(await certlet.ok('pki show')).toMatchObject({
      keyStatus: 'mismatched',
      alsoTrusted: [{ key: 'RSA 2048' }],
      problems: [{ code: 'ca-expired' }, { code: 'ca-key-mismatch' }],
    })
    rmSync(join(certlet.dir, KEY))
    expect((await certlet.run('pki show')).stdout).toMatch(/expired 365d ago.*Private key +not here/s)
  })

  test('reads a key from process substitution', async () => {
    const { dir, env } = await initialised()
    const script = '"$0" "$1" pki show --json --ca-key-file <(cat pki/kubelet-ca.key)'
    const { stdout } = await execa('bash', ['-c', script, process.execPath, entry], { cwd: dir, env, extendEnv: false })
    expect(JSON.parse(stdout).keyStatus).toBe('matches')
  })

  test('points to pki init where there is no CA', async () => {
    expect(await cli().json('pki show')).toMatchObject({
      exitCode: 2,
      error: { hint: expect.stringContaining('pki init') },
    })
  })
})

describe('the signing CA', () => {
  const encrypted = (options) => openssl(`pkey -in key -aes128 -passout pass:test${options}`, { key })
  const weak = () => opensslKey('rsa1024')

  test.each([
    ['no-ca-key', () => ({ [CRT]: skuba.pem })],
    ['ca-key-mismatch', () => ({ [CRT]: madeAt(0), [KEY]: opensslKey() })],
    ['passphrase-needed', () => ({ [CRT]: madeAt(0), [KEY]: encrypted('') })],
    ['passphrase-needed', () => ({ [CRT]: madeAt(0), [KEY]: encrypted(' -traditional') })],
    ['bad-ca-key', () => ({ [CRT]: skuba.pem, [KEY]: weak() })],
    ['bad-ca-key', () => ({ [CRT]: madeAt(0), [KEY]: key + ' '.repeat(2 ** 20) })],
    ['ca-expired', () => ({ [CRT]: madeAt(-11 * YEAR), [KEY]: key })],
    ['ca-not-yet-valid', () => ({ [CRT]: madeAt(DAY), [KEY]: key })],
    ['not-a-ca', () => ({ [CRT]: opensslCertificate({ subject: '/CN=a', issuer: skuba, key }).pem, [KEY]: key })],
    ['bad-ca', () => ({ [CRT]: '', [KEY]: key })],
  ])('is refused as %s', async (code, files) => {
    await expect(readSigningCa(folderWith(files()).dir, undefined)).rejects.toThrow(
      expect.objectContaining({ code, exitCode: 2 }),
    )
  })

  test.each([
    ['with a BOM and CRLF', (text) => `\ufeff${text.replaceAll('\n', '\r\n')}`],
    ['as UTF-16', (text) => Buffer.from(`\ufeff${text}`, 'utf16le')],
    ['indented, with blank lines', (text) => text.replace(/^/gm, '\n  ')],
  ])('is read when saved %s', async (_, save) => {
    const keyFile = join(scratch(), 'key')
    writeFileSync(keyFile, save(skuba.key))
    const { certificate, key } = await readSigningCa(folderWith({ [CRT]: save(skuba.pem) }).dir, keyFile)
    expect(certificate.pem).toBe(skuba.pem)
    expect(new X509Certificate(skuba.pem).checkPrivateKey(key)).toBe(true)
  })

  test('given in place of its path is not echoed', async () => {
    const result = await folderWith({ [CRT]: skuba.pem }).json('pki init', { CERTLET_CA_KEY_FILE: skuba.key })
    expect(result.error.message).toContain('not the key itself')
    expect(JSON.stringify(result)).not.toContain(skuba.key.split('\n')[2])
  })
})
