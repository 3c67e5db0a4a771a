// Rotations without a cross-certificate, and from CAs whose keys are kept in other ways.
import { createPrivateKey } from 'node:crypto'
import { existsSync, readFileSync, renameSync, rmSync, statSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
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
import { initialised, scratch } from '../../support/cli.js'
import { outcomes } from '../../support/cluster.js'
import { CA_EXTENSIONS, opensslCertificate, opensslKey } from '../../support/openssl.js'
import { BUNDLE, caFiles, KEY, keptKeys, refusal } from './rotations.js'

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
