import { createPrivateKey } from 'node:crypto'
import { rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { execaSync } from 'execa'
import { expect, test } from 'vitest'
import { DAY } from '../../../src/lib/duration.js'
import { apiBundle, certificatesIn, dial, keepDialling, readOn, servedCluster } from '../../support/ca-rotation.js'
import { snapshot } from '../../support/cli.js'
import { outcomes, statuses } from '../../support/cluster.js'
import { CA_EXTENSIONS, opensslCertificate, opensslVerify, skubaCa } from '../../support/openssl.js'
import { BUNDLE, caFiles, KEY, keptKeys, refusal } from './rotations.js'

test.each([
  ['its own CA', () => undefined, 2],
  ['an adopted RSA CA with no key identifier', skubaCa, 1],
])('no client sees a certificate error in a rotation from %s', async (_, ca, count) => {
  const { certlet, nodes, node, oldCa, oldKey } = await servedCluster(count, ca())
  const oldLeaf = readOn(node, 'kubelet.crt')
  const clients = [keepDialling(nodes, () => oldCa), keepDialling(nodes, () => apiBundle(node))]

  const rotated = await certlet.ok('pki rotate')
  expect(rotated.rotation).toMatchObject({
    stage: 'overlap',
    path: 'cross-signed',
    next: 'certlet pki rotate --finish',
  })
  expect(outcomes(rotated)).toEqual(Array(count).fill('rotated'))
  expect(await certlet.ok('pki rotate --finish')).toMatchObject({ rotation: null, ended: 'finished' })
  expect(await Promise.all(clients.map((stop) => stop()))).toEqual([['ok'], ['ok']])

  const bundle = certlet.read(BUNDLE)
  const [fresh, ...others] = certificatesIn(bundle)
  expect([others, fresh.checkPrivateKey(createPrivateKey(certlet.read(KEY)))]).toEqual([[], true])
  expect(apiBundle(node)).toBe(bundle)
  for (const each of nodes) expect([readOn(each, 'kubelet-ca.crt'), each.restarts]).toEqual([bundle, 2])
  expect([caFiles(node), readOn(node, 'kubelet-ca.key')]).toEqual([
    ['kubelet-ca.crt', 'kubelet-ca.key'],
    certlet.read(KEY),
  ])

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

test('--abort goes back with no certificate error, and the abandoned CA is neither foreign nor rolled back to', async () => {
  const { certlet, nodes, node, oldCa, oldKey, join: bootstrap } = await servedCluster(2)
  const clients = [keepDialling(nodes, () => oldCa), keepDialling(nodes, () => apiBundle(node))]
  await certlet.ok('pki rotate node-1')
  const both = certlet.read(BUNDLE)
  expect(outcomes(await certlet.ok('pki rotate --abort'))).toEqual(['rotated', 'skipped'])
  expect(await Promise.all(clients.map((stop) => stop()))).toEqual([['ok'], ['ok']])
  expect([certlet.read(BUNDLE), apiBundle(node), readOn(nodes[1], 'kubelet-ca.crt')]).toEqual([oldCa, oldCa, oldCa])
  expect([certlet.read(KEY), readOn(node, 'kubelet-ca.key')]).toEqual([oldKey, oldKey])
  expect(certificatesIn(readOn(node, 'kubelet.crt'))).toHaveLength(1)
  expect((await certlet.json('certs rollback node-1')).nodes).toMatchObject([{ error: { code: 'previous-untrusted' } }])

  rmSync(join(certlet.dir, 'state/ledger.jsonl'))
  writeFileSync(join(nodes[1].pkiDir, 'kubelet-ca.crt'), both)
  expect(outcomes(await bootstrap(nodes[1]))).toEqual(['skipped'])
})
