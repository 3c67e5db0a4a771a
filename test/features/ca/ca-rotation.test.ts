import { createPrivateKey } from 'node:crypto'
import { cpSync, existsSync, readdirSync, readFileSync, renameSync, rmSync, statSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { execaSync } from 'execa'
import { expect, test } from 'vitest'
import { DAY } from '../../../src/lib/duration.js'
import { makeCa } from '../../../src/lib/x509/issue.js'
import {
  adopt,
  apiBundle,
  certificatesIn,
  dial,
  keepDialling,
  readOn,
  servedCluster,
  stageOf,
} from '../../support/ca-rotation.js'
import { cli, initialised, scratch, snapshot } from '../../support/cli.js'
import { outcomes, statuses } from '../../support/cluster.js'
import { CA_EXTENSIONS, opensslCertificate, opensslKey, opensslVerify, skubaCa } from '../../support/openssl.js'

const BUNDLE = 'pki/kubelet-ca.crt'
const KEY = 'pki/kubelet-ca.key'
const keptKeys = ({ dir }) => readdirSync(join(dir, 'pki')).filter((name) => name.startsWith('kubelet-ca.key.'))
const caFiles = ({ pkiDir }) => readdirSync(pkiDir).filter((name) => name.startsWith('kubelet-ca'))
const refusal = async (certlet, line) => {
  const { error, exitCode } = await certlet.json(line)
  return [error?.code, exitCode]
}

test.each([
  ['its own CA', () => undefined],
  ['an adopted RSA CA with no key identifier', skubaCa],
])('no client sees a certificate error in a rotation from %s', async (_, ca) => {
  const { certlet, nodes, node, oldCa, oldKey } = await servedCluster(2, ca())
  const oldLeaf = readOn(node, 'kubelet.crt')
  const clients = [keepDialling(nodes, () => oldCa), keepDialling(nodes, () => apiBundle(node))]

  const rotated = await certlet.ok('pki rotate')
  expect(rotated.rotation).toMatchObject({
    stage: 'overlap',
    path: 'cross-signed',
    next: 'certlet pki rotate --finish',
  })
  expect(outcomes(rotated)).toEqual(['rotated', 'rotated'])
  expect(await certlet.ok('pki rotate --finish')).toMatchObject({ rotation: null, ended: 'finished' })
  expect(await Promise.all(clients.map((stop) => stop()))).toEqual([['ok'], ['ok']])

  const bundle = certlet.read(BUNDLE)
  const [fresh, ...others] = certificatesIn(bundle)
  expect([others, fresh.checkPrivateKey(createPrivateKey(certlet.read(KEY)))]).toEqual([[], true])
  expect([apiBundle(node), ...nodes.map((each) => readOn(each, 'kubelet-ca.crt'))]).toEqual([bundle, bundle, bundle])
  expect([caFiles(node), readOn(node, 'kubelet-ca.key')]).toEqual([
    ['kubelet-ca.crt', 'kubelet-ca.key'],
    certlet.read(KEY),
  ])
  expect(nodes.map(({ restarts }) => restarts)).toEqual([2, 2])

  const chain = readOn(node, 'kubelet.crt')
  expect(opensslVerify(chain, bundle)).toBe('OK')
  expect(opensslVerify(chain, oldCa, { strict: false })).toBe('OK')
  expect(opensslVerify(oldLeaf, bundle)).toContain('unable to get local issuer')
  expect((await certlet.json('certs rollback node-1')).nodes[0].error.code).toBe('previous-untrusted')

  const [kept] = keptKeys(certlet)
  expect(certlet.read(`pki/${kept}`)).toBe(oldKey)
  execaSync('git', ['init', '-q'], { cwd: certlet.dir })
  expect(execaSync('git', ['check-ignore', `pki/${kept}`], { cwd: certlet.dir }).stdout).toContain(kept)
})

test('--finish waits for every node, and other commands stay right meanwhile', async () => {
  const { certlet, nodes, node, oldCa, join: bootstrap } = await servedCluster(2)
  const before = snapshot(certlet.dir)
  expect((await certlet.ok('pki rotate --dry-run')).plan).toHaveLength(3)
  expect([snapshot(certlet.dir), readOn(node, 'kubelet-ca.crt')]).toEqual([before, oldCa])

  await nodes[1].sshdDown()
  expect(await certlet.json('pki rotate')).toMatchObject({ exitCode: 1, rotation: { stage: 'reissuing' } })
  expect(await refusal(certlet, 'pki rotate --finish')).toEqual(['nodes-unreachable', 1])
  await nodes[1].sshdUp()
  expect(await statuses(certlet)).toEqual(['ok', 'drift'])
  expect(await refusal(certlet, 'pki rotate --finish')).toEqual(['ca-still-needed', 1])

  expect(outcomes(await bootstrap(nodes[1]))).toEqual(['rotated'])
  expect(await dial(nodes[1], oldCa)).toBe('ok')
  await certlet.ok('certs rollback node-1')
  expect((await certlet.json('pki rotate --finish')).error.message).toMatch(/needed by node-1$/)
  expect(outcomes(await certlet.ok('pki rotate'))).toEqual(['rotated', 'skipped'])
  expect((await certlet.run('pki show')).stdout).toMatch(/Next +certlet pki rotate --finish/)
  await certlet.ok('pki rotate --finish')

  await certlet.ok('certs rotate node-2')
  expect(certificatesIn(readOn(nodes[1], 'kubelet.crt'))).toHaveLength(1)
  expect(await refusal(certlet, 'pki rotate --abort')).toEqual(['no-rotation', 2])
})

test('a leaf outlives its cross-certificate', async () => {
  const { certlet, node } = await servedCluster(
    1,
    opensslCertificate({ subject: '/CN=old', extensions: CA_EXTENSIONS }),
  )
  await certlet.ok('pki rotate')
  const at = new Date(Date.now() + 100 * DAY)
  expect(opensslVerify(readOn(node, 'kubelet.crt'), certlet.read(BUNDLE), { at })).toBe('OK')
})

test('--abort goes back with no certificate error, and the abandoned CA is not foreign', async () => {
  const { certlet, nodes, node, oldCa, oldKey, join: bootstrap } = await servedCluster(2)
  const clients = [keepDialling(nodes, () => oldCa), keepDialling(nodes, () => apiBundle(node))]
  await certlet.ok('pki rotate node-1')
  const both = certlet.read(BUNDLE)
  expect(outcomes(await certlet.ok('pki rotate --abort'))).toEqual(['rotated', 'skipped'])
  expect(await Promise.all(clients.map((stop) => stop()))).toEqual([['ok'], ['ok']])
  expect([certlet.read(BUNDLE), apiBundle(node), readOn(nodes[1], 'kubelet-ca.crt')]).toEqual([oldCa, oldCa, oldCa])
  expect([certlet.read(KEY), readOn(node, 'kubelet-ca.key')]).toEqual([oldKey, oldKey])
  expect(certificatesIn(readOn(node, 'kubelet.crt'))).toHaveLength(1)

  rmSync(join(certlet.dir, 'state/ledger.jsonl'))
  writeFileSync(join(nodes[1].pkiDir, 'kubelet-ca.crt'), both)
  expect(outcomes(await bootstrap(nodes[1]))).toEqual(['skipped'])
})

test('--compromised drops both CAs of a rotation under way, with no cross-certificate', async () => {
  const { certlet, node, oldCa } = await servedCluster(1)
  await certlet.ok('pki rotate')
  const both = certlet.read(BUNDLE)
  const { ended, stderr } = await certlet.ok('pki rotate --compromised')
  expect([ended, stderr]).toEqual(['finished', expect.stringContaining('no overlap')])
  expect(certificatesIn(apiBundle(node))).toHaveLength(1)
  expect(await dial(node, apiBundle(node))).toBe('ok')
  for (const ca of [oldCa, both]) expect(await dial(node, ca)).toBe('UNABLE_TO_VERIFY_LEAF_SIGNATURE')
  expect([keptKeys(certlet).length, caFiles(node).length]).toEqual([2, 2])
})

test('a CA of path length 0 stops after the bundle, until the clients are said to have it', async () => {
  const extensions = ['basicConstraints=critical,CA:TRUE,pathlen:0', 'keyUsage=critical,keyCertSign']
  const { certlet, nodes, node } = await servedCluster(1, opensslCertificate({ subject: '/CN=old', extensions }))
  const stop = keepDialling(nodes, () => apiBundle(node))
  for (const _ of [1, 2]) {
    expect((await certlet.ok('pki rotate')).rotation).toMatchObject({ stage: 'waiting', path: 'bundle-first' })
  }
  expect([node.restarts, certificatesIn(apiBundle(node)).length, caFiles(node).length]).toEqual([1, 2, 2])
  expect(await refusal(certlet, 'pki rotate --finish')).toEqual(['ca-still-needed', 1])
  expect(outcomes(await certlet.ok('pki rotate --clients-ready'))).toEqual(['rotated'])
  await certlet.ok('pki rotate --finish')
  expect([await stop(), certificatesIn(readOn(node, 'kubelet.crt')).length]).toEqual([['ok'], 1])
})

test('--compromised does not end while a kubelet whose restart was held back is on the old CA', async () => {
  const { certlet, node } = await servedCluster(1)
  await node.setVersion('v1.35.0', { restart: false })
  expect(await refusal(certlet, 'pki rotate --compromised')).toEqual(['ca-still-needed', 1])
  expect(await refusal(certlet, 'pki rotate --abort')).toEqual(['ca-compromised', 2])
  expect(await certlet.ok('pki rotate --compromised --force')).toMatchObject({ ended: 'finished' })
  expect([await dial(node, certlet.read(BUNDLE)), keptKeys(certlet).length]).toEqual(['ok', 1])
})

test('an expired CA is replaced in one go', async () => {
  const { certlet, node, oldKey } = await servedCluster(1)
  const expired = makeCa(createPrivateKey(oldKey), { lifetimeMs: DAY, now: new Date(Date.now() - 2 * DAY) })
  writeFileSync(join(certlet.dir, BUNDLE), expired.pem)
  expect((await certlet.json('certs rotate')).error.hint).toContain('certlet pki rotate')
  expect(await certlet.ok('pki rotate')).toMatchObject({ ended: 'finished' })
  expect([await dial(node, certlet.read(BUNDLE)), apiBundle(node)]).toEqual(['ok', certlet.read(BUNDLE)])
})

test("without the old key it takes --lost-key, and a control plane's copy survives", async () => {
  const { certlet, node, oldKey } = await servedCluster(1)
  rmSync(join(certlet.dir, KEY))
  expect((await certlet.json('pki rotate')).error.hint).toContain('--lost-key')
  expect((await certlet.ok('pki rotate --lost-key')).rotation.stage).toBe('waiting')
  await certlet.ok('pki rotate --clients-ready')
  expect(await refusal(certlet, 'pki rotate --abort')).toEqual(['no-ca-key', 2])
  await certlet.ok('pki rotate --finish')
  expect(
    readOn(
      node,
      caFiles(node).find((name) => name.includes('key.replaced')),
    ),
  ).toBe(oldKey)
})

test('once trust is applied it needs Kubernetes, but a stolen CA leaves the kubelets without it', async () => {
  const { certlet, node } = await servedCluster(1)
  writeFileSync(join(certlet.dir, 'state/trust.json'), '{"version":1,"flagPath":"/etc/kubernetes/pki/kubelet-ca.crt"}')
  expect([await refusal(certlet, 'pki rotate'), stageOf(certlet)]).toEqual([['no-kubeconfig', 2], undefined])
  expect([await refusal(certlet, 'pki rotate --compromised'), stageOf(certlet)]).toEqual([
    ['no-kubeconfig', 1],
    'retiring',
  ])
  expect(await dial(node, certlet.read(BUNDLE))).toBe('ok')
})

test('a key that is kept elsewhere is followed by one that is kept elsewhere', async () => {
  const certlet = await initialised()
  const [old, fresh] = ['old', 'new'].map((name) => join(scratch(), name))
  renameSync(join(certlet.dir, KEY), old)
  const line = `pki rotate --ca-key-file ${old}`
  expect((await certlet.json(line)).error.hint).toContain('--new-key-file')
  expect(await refusal(certlet, `${line} --new-key-file ${old}`)).toEqual(['key-reused', 2])
  await certlet.ok(`${line} --new-key-file ${fresh}`)
  expect([existsSync(join(certlet.dir, KEY)), keptKeys(certlet), statSync(fresh).mode & 0o777]).toEqual([
    false,
    [],
    0o600,
  ])
  expect(certificatesIn(certlet.read(BUNDLE))[0].checkPrivateKey(createPrivateKey(readFileSync(fresh)))).toBe(true)
})

test('the new key gets the passphrase of the old', async () => {
  const certlet = await initialised()
  const passphrase = 'correct horse battery'
  const encoding = { type: 'pkcs8', format: 'pem', cipher: 'aes-256-cbc', passphrase }
  writeFileSync(join(certlet.dir, KEY), createPrivateKey(certlet.read(KEY)).export(encoding))
  await certlet.ok('pki rotate', { CERTLET_PASSPHRASE: passphrase })
  expect(certlet.read(KEY)).toContain('ENCRYPTED')
  const key = createPrivateKey({ key: certlet.read(KEY), passphrase })
  expect(certificatesIn(certlet.read(BUNDLE))[0].checkPrivateKey(key)).toBe(true)
})

test('a CA that a company signed is not left unasked, and a newer or damaged record is refused', async () => {
  const certlet = await initialised()
  const issuer = opensslCertificate({ subject: '/CN=company', extensions: CA_EXTENSIONS })
  adopt(certlet, opensslCertificate({ subject: '/CN=team', issuer, key: opensslKey(), extensions: CA_EXTENSIONS }))
  expect([await refusal(certlet, 'pki rotate'), stageOf(certlet)]).toEqual([['ca-not-self-signed', 2], undefined])
  expect((await certlet.ok('pki rotate --self-signed')).rotation.stage).toBe('waiting')
  for (const [text, code] of [
    ['{"version":2}', 'newer-format'],
    ['{"version":1,', 'bad-state'],
    [certlet.read('state/ca-rotation.json').replace('MII', 'AAA'), 'bad-state'],
  ]) {
    writeFileSync(join(certlet.dir, 'state/ca-rotation.json'), text)
    expect(await refusal(certlet, 'pki rotate')).toEqual([code, 2])
  }
})

test('a checkout from the middle of a rotation does not bring the retired CA back', async () => {
  const { box, node, certlet } = await servedCluster(1)
  await certlet.ok('pki rotate')
  const stale = cli({ env: { HOME: box.home } })
  cpSync(certlet.dir, stale.dir, { recursive: true })
  await certlet.ok('pki rotate --finish')
  expect((await stale.json('certs rotate --if-needed')).nodes).toMatchObject([{ error: { code: 'folder-behind' } }])
  expect(certificatesIn(readOn(node, 'kubelet-ca.crt'))).toHaveLength(1)
})

test('after an abort, rollback does not return to the abandoned CA', async () => {
  const { certlet } = await servedCluster(1)
  await certlet.ok('pki rotate')
  await certlet.ok('pki rotate --abort')
  expect((await certlet.json('certs rollback node-1')).nodes).toMatchObject([{ error: { code: 'previous-untrusted' } }])
})
