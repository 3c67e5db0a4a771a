import { readdirSync, readFileSync, utimesSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { expect, test, vi } from 'vitest'
import { initialised } from '../../support/cli.js'
import { cluster, serial } from '../../support/cluster.js'
import { crashLoop, killWhileSettling } from '../../support/failing-kubelet.js'
import { tlsBootstrapKubelet } from '../../support/tls-bootstrap-kubelet.js'

const THEIRS = 'KUBELET_EXTRA_ARGS="--v=2"\n'
const TO_SIGNER = 'node edit node-1 --managed-by signer'

async function scene({ diesWhenAsking } = {}) {
  const { node, certlet } = await cluster(1, { joined: true })
  const started = crashLoop(node)
  const signer = tlsBootstrapKubelet(node, { onStart: (asks) => started(asks === diesWhenAsking) })
  writeFileSync(signer.flagFile, THEIRS)
  utimesSync(signer.flagFile, 1, 1)
  signer.dir = certlet.dir
  return { node, certlet, signer, state: async () => [await serial(node), readFileSync(signer.flagFile, 'utf8')] }
}

test.each([
  ['to', true, TO_SIGNER],
  ['from', false, 'node edit node-1 --managed-by certlet'],
])('a move %s the signer is undone if the kubelet does not stay up', async (_, diesWhenAsking, line) => {
  const { certlet, state } = await scene({ diesWhenAsking })
  if (!diesWhenAsking) await certlet.ok(TO_SIGNER)
  const before = await state()
  expect(await certlet.json(`${line} --settle 3s`)).toMatchObject({
    exitCode: 1,
    nodes: [{ outcome: 'rolled-back', error: { code: 'did-not-settle' } }],
  })
  expect(await state()).toEqual(before)
})

test('with the operator gone while it settles, the node undoes the move by itself', async () => {
  const { node, certlet, state } = await scene()
  const before = await state()
  await killWhileSettling(certlet, `${TO_SIGNER} --timeout 5s`, node)
  await node.stop()
  await vi.waitFor(async () => expect(await state()).toEqual(before), 120_000)
})

test('flags that cannot be put back keep their backup, which the error names and a later run leaves', async () => {
  const { node, certlet, signer } = await scene()
  signer.dir = (await initialised()).dir
  node.standIn('mv', 'case $2 in *.kubelet.certlet-old*) exit 1 ;; esac; real "$@"')
  const { nodes } = await certlet.json(TO_SIGNER)
  const folder = dirname(signer.flagFile)
  const backups = () => readdirSync(folder).filter((name) => readFileSync(join(folder, name), 'utf8') === THEIRS)
  const kept = backups()
  expect(kept).toHaveLength(1)
  expect(nodes[0].error).toMatchObject({ code: 'mode-stuck', message: expect.stringContaining(kept[0]) })
  await certlet.ok('node edit node-1 --managed-by certlet --force')
  expect(backups()).toEqual(kept)
})

test("a kubelet that asks already, and serves another CA's certificate, is recorded but is no success", async () => {
  const { node, certlet, line } = await cluster()
  tlsBootstrapKubelet(node, { readsFlags: false }).dir = (await initialised()).dir
  await node.setConfig('serverTLSBootstrap: true')
  expect(await certlet.json(line(node, '--managed-by signer --force'))).toMatchObject({
    exitCode: 1,
    nodes: [{ error: { code: 'untrusted', hint: expect.stringContaining('--include-signer node-1') } }],
  })
  expect((await certlet.ok('node list')).nodes).toMatchObject([{ managedBy: 'signer' }])
})

test.each([
  ['certs rotate --if-needed', 'rotated'],
  ['certs rollback node-1', 'rolled-back'],
])('%s brings back a kubelet that an unfinished move left down', async (line, outcome) => {
  const { node, certlet } = await scene()
  // The timeout keeps the node from undoing the move by itself, as a reboot would.
  await killWhileSettling(certlet, `${TO_SIGNER} --timeout 10m`, node)
  await node.stop()
  expect((await certlet.ok(`${line} --dry-run`)).nodes[0].plan.join()).toContain('--rotate-server-certificates=false')
  expect((await certlet.ok(line)).nodes).toMatchObject([{ outcome, serial: await serial(node) }])
  await certlet.ok('certs status')
})

test('a checkout that missed a move to the signer restarts nothing by a rollback', async () => {
  const { node, certlet } = await scene()
  await certlet.ok('certs rotate')
  const config = join(certlet.dir, 'certlet.yaml')
  const older = readFileSync(config)
  await certlet.ok(TO_SIGNER)
  writeFileSync(config, older)
  const { restarts } = node
  expect((await certlet.json('certs rollback node-1')).nodes).toMatchObject([
    { error: { code: 'server-tls-bootstrap' } },
  ])
  expect(node.restarts).toBe(restarts)
})
