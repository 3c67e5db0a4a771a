import { X509Certificate } from 'node:crypto'
import { mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { afterEach, expect, test, vi } from 'vitest'
import { writeCaHistory } from '../../../src/core/folder/ca-rotation.js'
import { caCertificatePath, caKeyPath, keptKeyPath, keyFileText } from '../../../src/core/folder/ca-store.js'
import { ClusterFolder } from '../../../src/core/folder/folder.js'
import { scaffoldFolder } from '../../../src/core/folder/scaffold.js'
import { LiveFolder } from '../../../src/core/service/live-folder.js'
import { arrangeFiles } from '../../../src/features/ca/rotation/store.js'
import { SERVICE_IDENTITY } from '../../../src/features/enrollment/protocol.js'
import { enrollmentCertificate } from '../../../src/features/enrollment/service/certificate.js'
import { DAY, HOUR } from '../../../src/lib/duration.js'
import { crossSign, makeCa } from '../../../src/lib/x509/issue.js'
import { generateKey, keyToPem } from '../../../src/lib/x509/keys.js'
import { certificatesIn } from '../../support/ca-rotation.js'
import { scratch, snapshot } from '../../support/cli.js'
import { opensslKey, opensslRequest, opensslVerify } from '../../support/openssl.js'

afterEach(() => vi.useRealTimers())

async function newCa(name) {
  const key = await generateKey('p256')
  return { key, certificate: makeCa(key, { name }) }
}

async function scene(passphrase = undefined) {
  const [dir, ca] = [scratch(), await newCa('old')]
  scaffoldFolder(dir)
  mkdirSync(join(dir, 'pki'))
  writeFileSync(caCertificatePath(dir), ca.certificate.pem)
  writeFileSync(caKeyPath(dir), keyFileText(ca.key, passphrase))
  return { dir, ca }
}

const NAMES = ['enroll.example', '192.0.2.1']
const ownOf = async (dir, log = () => {}) => enrollmentCertificate(await LiveFolder.open(dir), NAMES, log)

test('a live folder is the same until a file changes, and recovers from a broken one', async () => {
  const { dir } = await scene()
  const live = await LiveFolder.open(dir)
  const first = await live.current()
  expect(await live.current()).toBe(first)
  expect(first.signer.keyPem).toBeUndefined()

  const path = join(dir, 'certlet.yaml')
  const text = readFileSync(path, 'utf8')
  for (const name of ['a', 'b', 'c']) {
    writeFileSync(path, text.replace('nodes: []', `nodes: [{name: ${name}}]`))
    expect((await live.current()).folder.nodes).toMatchObject([{ name }])
  }
  writeFileSync(path, 'nodes: [')
  await expect(live.current()).rejects.toThrow(/certlet.yaml/)
  writeFileSync(path, text)
  const last = await live.current()
  expect(last.folder.nodes).toEqual([])
  expect(last.folder.state).toBe(first.folder.state)
  expect(last.signer).toBe(first.signer)
})

test('a key with a passphrase is read once', async () => {
  const { dir, ca } = await scene('open sesame')
  const prompter = { secret: vi.fn(async () => 'open sesame') }
  const live = await LiveFolder.open(dir, { prompter })
  rmSync(caKeyPath(dir))
  writeFileSync(caCertificatePath(dir), ca.certificate.pem + (await newCa('other')).certificate.pem)
  expect((await live.current()).bundle).toHaveLength(2)
  expect(prompter.secret).toHaveBeenCalledOnce()
})

test("the service's certificate has an identity that a node cannot ask for, and its key is on no disk", async () => {
  const { dir, ca } = await scene()
  const { key, cert } = await (await ownOf(dir))()
  const [leaf, ...rest] = certificatesIn(cert)
  expect(opensslVerify(cert, ca.certificate.pem, { name: 'enroll.example' })).toBe('OK')
  expect(leaf.subjectAltName).toBe(`DNS:enroll.example, IP Address:192.0.2.1, URI:${SERVICE_IDENTITY}`)
  expect([leaf.subject, rest.map(String)]).toEqual(['CN=certlet enrollment', [ca.certificate.pem]])
  expect(JSON.stringify(snapshot(dir))).not.toContain(key.split('\n')[2])
  const entries = [...ClusterFolder.open(dir).ledger.entries()]
  expect(entries).toMatchObject([{ node: 'certlet enrollment', serial: leaf.serialNumber }])

  const { authority } = (await (await LiveFolder.open(dir)).current()).signer
  const request = opensslRequest(opensslKey(), '/CN=a', ['-addext', `subjectAltName=URI:${SERVICE_IDENTITY}`])
  const issue = (names) => authority.issue({ nodeName: 'a', request, names, lifetimeMs: DAY })
  expect(new X509Certificate((await issue(['a']))[0].pem).subjectAltName).toBe('DNS:a')
  await expect(issue([SERVICE_IDENTITY])).rejects.toThrow(/not a valid SAN/)
})

test('it is renewed, with a new key, once half of its day is over', async () => {
  const own = await ownOf((await scene()).dir)
  const first = await own()
  vi.setSystemTime(Date.now() + 11 * HOUR)
  expect(await own()).toBe(first)
  vi.setSystemTime(Date.now() + 2 * HOUR)
  await vi.waitFor(async () => expect((await own()).key).not.toBe(first.key), { timeout: 60_000 })
  const ends = Date.parse(certificatesIn((await own()).cert)[0].validTo)
  expect(Math.round((ends - Date.now()) / HOUR)).toBe(24)
})

async function rotating(path) {
  const [{ dir, ca: from }, to] = [await scene(), await newCa('new')]
  writeFileSync(keptKeyPath(dir, to.certificate), keyToPem(to.key))
  const [known, toChain] = [
    ({ certificate }) => ({ certificate, key: 'folder' }),
    path === 'cross-signed' ? [crossSign(from, to.certificate)] : [],
  ]
  const began = new Date().toISOString()
  const enter = (stage) => {
    const rotation = { stage, path, began, from: known(from), to: known(to), fromChain: [], toChain, others: [] }
    writeCaHistory(dir, { earlier: [], rotation })
    arrangeFiles(dir, rotation)
  }
  const trustedBy = async (own) => {
    const { cert } = await own()
    const accepts = ([, ca]) => opensslVerify(cert, ca.certificate.pem) === 'OK'
    const accepting = Object.entries({ old: from, new: to }).filter(accepts)
    return accepting.map(([name]) => name).join('+')
  }
  return { dir, from, enter, trustedBy }
}

test.each([
  [
    'cross-signed',
    'publishing=old reissuing=old+new overlap=old+new retiring=new republishing=old+new reverting=old+new withdrawing=old',
  ],
  ['bundle-first', 'waiting=old reissuing=old overlap=old retiring=new republishing=new reverting=old withdrawing=old'],
  ['compromised', 'reissuing=new retiring=new'],
])('on the %s path, an agent with one CA connects at %s', async (path, course) => {
  const { dir, enter, trustedBy } = await rotating(path)
  const running = await ownOf(dir)
  await running()
  for (const [stage, expected] of course.split(' ').map((step) => step.split('='))) {
    enter(stage)
    expect([stage, await trustedBy(running), await trustedBy(await ownOf(dir))]).toEqual([stage, expected, expected])
  }
})

test('with the old key gone, a running service still has it, and a new one says whom it locks out', async () => {
  const { dir, from, enter, trustedBy } = await rotating('bundle-first')
  const [running, log] = [await ownOf(dir), vi.fn()]
  enter('overlap')
  rmSync(keptKeyPath(dir, from.certificate))
  expect([await trustedBy(running), await trustedBy(await ownOf(dir, log))]).toEqual(['old', 'new'])
  expect(log.mock.calls).toMatchObject([['warn', 'former-ca-key-missing', { ca: from.certificate.fingerprint }]])
})
