import { createPrivateKey, X509Certificate } from 'node:crypto'
import { existsSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, test } from 'vitest'
import { importCa } from '../../../src/features/ca/import.js'
import { readCaFiles } from '../../../src/features/ca/import-source.js'
import { DAY, YEAR } from '../../../src/lib/duration.js'
import { readCertificatesAndKeys } from '../../../src/lib/x509/file-formats.js'
import { makeCa } from '../../../src/lib/x509/issue.js'
import { cli, scratch, snapshot } from '../../support/cli.js'
import { cluster, nodeHas, onNode, statuses } from '../../support/cluster.js'
import {
  CA_EXTENSIONS,
  openssl,
  opensslCertificate,
  opensslKey,
  opensslVerify,
  skubaCa,
} from '../../support/openssl.js'

const CRT = 'pki/kubelet-ca.crt'
const KEY = 'pki/kubelet-ca.key'
const ca = (subject, more) => opensslCertificate({ subject, extensions: CA_EXTENSIONS, ...more })
const root = ca('/CN=root')
const middle = ca('/CN=middle', { issuer: root })
const issuing = ca('/CN=issuing', { issuer: middle })
const rsa = skubaCa()
const madeAt = (offset) => makeCa(createPrivateKey(root.key), { now: new Date(Date.now() + offset) }).pem
const matches = (pem, key) => new X509Certificate(pem).checkPrivateKey(key)

function saved(content) {
  const path = join(scratch(), 'file')
  writeFileSync(path, content)
  return path
}

function binary(args, files) {
  const path = saved('')
  openssl([...args.split(' '), '-out', path], files)
  return readFileSync(path)
}

const pfx = ({ pem, key }, password, options = '') =>
  binary(`pkcs12 -export -in pem -inkey key -certfile more -passout pass:${password} ${options}`.trim(), {
    pem,
    key,
    more: root.pem,
  })

async function importInto(dir, contents, options) {
  const offer = await readCaFiles(contents.map(saved), undefined)
  return importCa(offer, { dir, encrypt: false, kube: { kubeconfig: kubeconfigOf(middle) }, ...options })
}

function kubeconfigOf({ pem }) {
  const server = { server: 'https://192.0.2.1', 'certificate-authority-data': btoa(pem) }
  const lists = { contexts: [{ name: 'a', context: { cluster: 'a' } }], clusters: [{ name: 'a', cluster: server }] }
  return saved(JSON.stringify({ 'current-context': 'a', ...lists }))
}

describe('the reader', () => {
  test.each([
    ['OpenSSL 3', issuing, 'pässwörd-鍵🔑', ''],
    ['OpenSSL 1.1', rsa, 'pässwörd-鍵🔑', '-legacy'],
    ['triple DES throughout', rsa, 'x', '-keypbe PBE-SHA1-3DES -certpbe PBE-SHA1-3DES -macalg sha1 -CSP name -LMK'],
    ['an empty password', issuing, '', '-legacy'],
    ['no MAC', issuing, 'x', '-nomac -certpbe AES-128-CBC'],
    ['no encryption', issuing, 'x', '-keypbe NONE -certpbe NONE -macalg sha512'],
  ])('opens PKCS#12: %s', (_, pair, password, options) => {
    const bytes = pfx(pair, password, options)
    const { certificates, keys } = readCertificatesAndKeys(bytes, password)
    expect(certificates.map(({ pem }) => pem)).toEqual([pair.pem, root.pem])
    expect(matches(pair.pem, keys[0])).toBe(true)
    expect(() => readCertificatesAndKeys(bytes, 'wrong')).toThrow(expect.objectContaining({ code: 'wrong-passphrase' }))
    expect(() => readCertificatesAndKeys(bytes.subarray(0, -20), password)).toThrow('cut short')
  })

  test.each([
    ['pkcs8 -topk8 -nocrypt -outform DER', issuing],
    ['pkcs8 -topk8 -passout pass:pä -outform DER', issuing],
    ['pkcs8 -topk8 -passout pass:pä', issuing],
    ['ec -outform DER', issuing],
    ['rsa -traditional -outform DER', rsa],
    ['rsa -traditional -aes128 -passout pass:pä', rsa],
  ])('opens a key from openssl %s', (args, { pem, key }) => {
    expect(matches(pem, readCertificatesAndKeys(binary(`${args} -in key`, { key }), 'pä').keys[0])).toBe(true)
  })

  test.each([
    ['DER', () => binary('x509 -in pem -outform DER', rsa)],
    ['PKCS#7', () => binary('crl2pkcs7 -nocrl -certfile pem -outform DER', rsa)],
    ['PKCS#7 in PEM', () => binary('crl2pkcs7 -nocrl -certfile pem', rsa)],
    ['UTF-16 with CRLF', () => Buffer.from(`\ufeff${rsa.pem.replaceAll('\n', '\r\n')}`, 'utf16le')],
    ['base64', () => Buffer.from(btoa(rsa.pem))],
  ])('finds a certificate in %s', (_, make) => {
    expect(readCertificatesAndKeys(make(), '').certificates.map(({ pem }) => pem)).toEqual([rsa.pem])
  })
})

describe('pki import', () => {
  const leaf = opensslCertificate({ subject: '/CN=leaf', issuer: root })
  const forClients = ca('/CN=a', { extensions: [...CA_EXTENSIONS, 'extendedKeyUsage=clientAuth'] })

  test.each([
    ['not-a-ca', [leaf.pem + root.pem, leaf.key]],
    ['not-a-ca', [leaf.pem]],
    ['not-a-ca', [forClients.pem, forClients.key]],
    ['ca-key-mismatch', [root.pem, middle.key]],
    ['ca-expired', [madeAt(-11 * YEAR), root.key]],
    ['ca-not-yet-valid', [madeAt(DAY), root.key]],
    ['no-ca-key', [root.pem]],
    ['no-ca-certificate', [root.key]],
    ['several-keys', [root.pem, root.key + middle.key]],
    ['bad-ca-key', [root.pem, opensslKey('rsa1024')]],
    ['bad-ca-file', [root.pem.slice(0, 300), root.key]],
    ['bad-ca-file', [root.pem + root.key.slice(0, 100)]],
    ['bad-ca-file', ['']],
    ['bad-ca-file', [root.pem + root.key + ' '.repeat(2 ** 20)]],
  ])('refuses with %s, and writes nothing', async (code, contents) => {
    const dir = scratch()
    await expect(importInto(dir, contents)).rejects.toMatchObject({ code, exitCode: 2 })
    expect(snapshot(dir)).toEqual({})
  })

  test('takes the missing key and a renewed certificate of the present CA, and no other CA', async () => {
    const dir = scratch()
    const [old, renewed] = [madeAt(-YEAR), madeAt(0)]
    expect(await importInto(dir, [root.key + old])).toMatchObject({ outcome: 'imported', keyOnControlPlanes: true })
    const before = snapshot(dir)
    expect(await importInto(dir, [old, root.key])).toMatchObject({ outcome: 'unchanged' })
    for (const other of [[rsa.pem, rsa.key], [root.pem], [rsa.pem]])
      await expect(importInto(dir, other)).rejects.toMatchObject({ code: 'different-ca' })
    await expect(importInto(dir, [rsa.key])).rejects.toMatchObject({ code: 'ca-key-mismatch' })
    expect(snapshot(dir)).toEqual(before)

    rmSync(join(dir, KEY))
    expect(await importInto(dir, [renewed])).toMatchObject({ outcome: 'renewed', hasKey: false })
    expect(await importInto(dir, [old, root.key])).toMatchObject({ outcome: 'updated', hasKey: true })
    expect(snapshot(dir).pki).toEqual({ 'kubelet-ca.crt': renewed, 'kubelet-ca.key': root.key })

    rmSync(join(dir, CRT))
    await expect(importInto(dir, [rsa.pem, rsa.key])).rejects.toMatchObject({ code: 'different-ca-key' })
    expect(snapshot(dir).pki).toEqual({ 'kubelet-ca.key': root.key })
  })

  test.each([
    ['its name', ca('/CN=kubernetes')],
    ['the kubeconfig', middle],
  ])("knows the cluster's own CA by %s, and shares its key only on request", async (_, { pem, key }) => {
    const dir = scratch()
    const { clusterCa, notices } = await importInto(dir, [pem, key])
    expect([clusterCa, notices[0]]).toEqual([true, expect.stringContaining('administrator')])
    expect(snapshot(dir)['certlet.yaml']).toMatch(/^ {2}caKeyOnControlPlanes: false$/m)
    await importInto(dir, [pem], { keyOnControlPlanes: true })
    expect(await importInto(dir, [pem])).toMatchObject({ keyOnControlPlanes: true })
  })

  test("an intermediate's chain follows each leaf, and the intermediate alone is trusted", async () => {
    const { node, certlet, line: bootstrap } = await cluster()
    rmSync(join(certlet.dir, 'pki'), { recursive: true })
    const line = ['pki', 'import', saved(middle.pem + rsa.pem), saved(pfx(issuing, 'pä'))]
    const refused = await certlet.json(line, { CERTLET_PASSPHRASE: 'no' })
    expect(refused).toMatchObject({ exitCode: 2, error: { code: 'wrong-passphrase' } })
    expect(existsSync(join(certlet.dir, 'pki'))).toBe(false)
    const { notices } = await certlet.ok(line, { CERTLET_IMPORT_PASSPHRASE: 'pä' })
    expect(notices.join()).toMatch(/Left out.*CN=kubelet-ca.*passphrase that it came with.*caKeyOnControlPlanes: false/)
    expect(statSync(join(certlet.dir, KEY)).mode & 0o777).toBe(0o600)

    await certlet.ok(bootstrap(node, '--role control-plane'), { CERTLET_PASSPHRASE: 'pä' })
    const chain = readFileSync(onNode(node, 'kubelet.crt'), 'utf8')
    expect(chain.endsWith(issuing.pem + middle.pem)).toBe(true)
    expect(opensslVerify(chain, root.pem, { name: 'node-1' })).toBe('OK')
    expect(readFileSync(onNode(node, 'kubelet-ca.crt'), 'utf8')).toBe(issuing.pem)
    expect(nodeHas(node, 'kubelet-ca.key')).toBe(false)
    expect(await statuses(certlet)).toEqual(['ok'])
  })

  test('--from-node recovers the CA into a new folder, from a control plane alone', async () => {
    const { box, node, certlet, join: bootstrap } = await cluster()
    const laptop = cli({ env: { HOME: box.home } })
    const recover = 'pki import --from-node node-1 --dir new/folder'
    expect(await laptop.json(recover)).toMatchObject({ exitCode: 1, error: { code: 'no-ca-key' } })
    expect(snapshot(laptop.dir)).toEqual({})
    await bootstrap(node, '--role control-plane')
    await laptop.ok(recover)
    expect(snapshot(join(laptop.dir, 'new/folder/pki'))).toEqual(snapshot(join(certlet.dir, 'pki')))
  })
})

test('pki init --csr waits for the certificate that answers its request', async () => {
  const certlet = cli()
  expect(await certlet.ok('pki init --csr')).toMatchObject({ created: true, ca: null, keyOnControlPlanes: false })
  const before = snapshot(certlet.dir)
  expect(await certlet.ok('pki init --csr')).toMatchObject({ created: false })
  for (const command of ['pki init', 'certs rotate'])
    expect(await certlet.json(command)).toMatchObject({ exitCode: 2, error: { code: 'ca-awaited' } })
  await expect(importInto(certlet.dir, [issuing.pem])).rejects.toMatchObject({ code: 'ca-key-mismatch' })
  expect(snapshot(certlet.dir)).toEqual(before)

  const files = { ...root, request: certlet.read('pki/kubelet-ca.csr') }
  const signed = openssl('x509 -req -in request -CA pem -CAkey key -copy_extensions copy', files)
  await certlet.ok('pki import -', {}, { input: root.pem + signed })
  expect(snapshot(certlet.dir).pki).toEqual({
    'kubelet-ca.crt': signed,
    'kubelet-ca-chain.crt': signed,
    'kubelet-ca.key': before.pki['kubelet-ca.key'],
  })
})
