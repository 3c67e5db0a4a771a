import { existsSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test, vi } from 'vitest'
import { snapshot } from '../../support/cli.js'
import { cluster, installed, outcomes, serial, statuses } from '../../support/cluster.js'

const ALL = 'node-1 node-2 node-3'

/** Runs certlet until the node's commit is about to restart its kubelet. Returns what kills it and lets the node go on. */
async function holdAtRestart(certlet, line, node) {
  const [held, released] = ['held', 'released'].map((name) => join(node.root, name))
  node.standIn(
    'systemctl',
    `[ "$1" != restart ] || { : >${held}; until [ -e ${released} ]; do sleep 0.05; done; }\nreal "$@"`,
  )
  const running = certlet.start(line)
  await vi.waitFor(() => expect(existsSync(held)).toBe(true), 60_000)
  return async () => {
    running.kill('SIGKILL')
    await running
    writeFileSync(released, '')
  }
}

const killDuringCommit = async (...scene) => (await holdAtRestart(...scene))()

test('a killed rotation resumes, and restarts neither a finished node nor the one that was in flight', async () => {
  const { nodes, certlet } = await cluster(3, { joined: true })
  await killDuringCommit(certlet, `certs rotate ${ALL}`, nodes[1])
  const before = snapshot(certlet.dir)
  await certlet.ok('certs rotate --resume --dry-run')
  expect(snapshot(certlet.dir)).toEqual(before)

  expect(outcomes(await certlet.ok('certs rotate --resume'))).toEqual(['skipped', 'rotated', 'rotated'])
  expect(nodes.map(({ restarts }) => restarts)).toEqual([2, 2, 2])
  expect(await statuses(certlet)).toEqual(['ok', 'ok', 'ok'])
  expect(outcomes(await certlet.ok('certs rotate --resume'))).toEqual(['skipped', 'skipped', 'skipped'])
})

test('a resumed rollback goes back one step, not two', async () => {
  const { node, certlet } = await cluster(1, { joined: true })
  await certlet.ok('certs rotate')
  const second = await serial(node)
  await certlet.ok('certs rotate')
  await killDuringCommit(certlet, 'certs rollback node-1', node)
  expect((await certlet.ok('certs rollback --resume')).nodes).toMatchObject([
    { outcome: 'rolled-back', serial: second },
  ])
  expect([installed(node).serialNumber, node.restarts]).toEqual([second, 4])
})

test('a resumed run keeps --no-restart, retries what failed, and spares what a later run has done', async () => {
  const { nodes, certlet } = await cluster(3, { joined: true })
  expect(await certlet.json('certs rotate --resume')).toMatchObject({
    exitCode: 2,
    error: { code: 'nothing-to-resume' },
  })
  for (const node of nodes.slice(1)) await node.sshdDown()
  const { exitCode, stdout } = await certlet.run(`certs rotate ${ALL} --no-restart`)
  expect([exitCode, stdout]).toEqual([1, expect.stringMatching(/unreachable: node-2, node-3\n[\s\S]*--resume/)])
  for (const node of nodes.slice(1)) await node.sshdUp()
  await certlet.ok('certs rotate node-2')
  expect(outcomes(await certlet.ok('certs rotate --resume'))).toEqual(['skipped', 'skipped', 'installed'])
})

test('a killed --restore resumes, and forgets the nodes that it had finished too', async () => {
  const { nodes, certlet } = await cluster(2, { joined: true })
  await killDuringCommit(certlet, 'node remove node-1 node-2 --restore', nodes[1])
  expect((await certlet.ok('node remove --restore --resume')).removed).toEqual(['node-1', 'node-2'])
  expect(nodes.map(({ pkiDir, restarts }) => [Object.keys(snapshot(pkiDir)).length, restarts])).toEqual([
    [2, 2],
    [2, 2],
  ])
})

test('patterns and --role choose nodes, and a choice of none is refused', async () => {
  const { nodes, certlet, join } = await cluster(2)
  await join(nodes[0], '--role control-plane')
  await join(nodes[1])
  const chosen = async (line) => (await certlet.ok(line)).nodes.map(({ name }) => name)
  expect(await chosen('certs status NODE-*')).toEqual(['node-1', 'node-2'])
  expect(await chosen('certs status *-2 node-?')).toEqual(['node-2', 'node-1'])
  expect(await chosen('certs rotate --role master')).toEqual(['node-1'])
  for (const line of [
    'certs rotate web-*',
    'certs rotate node-2 --role control-plane',
    'certs rollback',
    'node remove',
  ]) {
    expect([line, (await certlet.run(line)).exitCode]).toEqual([line, 2])
  }
})

test("a timer's run does not cancel an unfinished rotation, and each choice of nodes resumes its own run", async () => {
  const { nodes, certlet } = await cluster(2, { joined: true })
  for (const node of nodes) await node.sshdDown()
  for (const { name } of nodes) await certlet.run(`certs rotate ${name}`)
  for (const node of nodes) await node.sshdUp()
  expect(outcomes(await certlet.ok('certs rotate --if-needed'))).toEqual(['skipped', 'skipped'])
  expect((await certlet.ok('certs rotate node-1 --resume')).nodes).toMatchObject([
    { name: 'node-1', outcome: 'rotated' },
  ])
  expect((await certlet.ok('certs rotate --resume')).nodes).toMatchObject([{ name: 'node-2', outcome: 'rotated' }])
})

test('a live run is not resumed; Ctrl-C starts no other node, and a resumed run proves the unsettled one', async () => {
  const { nodes, certlet } = await cluster(2, { joined: true })
  const running = certlet.start('certs rotate node-1 node-2 --settle 1h --json')
  const isRotated = async () =>
    expect([nodes[0].restarts, await serial(nodes[0])]).toEqual([2, installed(nodes[0]).serialNumber])
  await vi.waitFor(isRotated, 60_000)
  expect(await certlet.json('certs rotate --resume')).toMatchObject({ exitCode: 2, error: { code: 'still-running' } })
  running.kill('SIGINT')
  const { exitCode, stdout } = await running
  expect([exitCode, outcomes(JSON.parse(stdout)), nodes[1].restarts]).toEqual([1, ['rotated', 'not-started'], 1])
  expect(JSON.parse(stdout).nodes[0]).toMatchObject({ proof: null, error: { code: 'not-watched' } })
  expect(outcomes(await certlet.ok('certs rotate --resume'))).toEqual(['rotated', 'rotated'])
  expect(nodes.map(({ restarts }) => restarts)).toEqual([2, 2])
})

test('a run that meets another one starts no more nodes', async () => {
  const { nodes, certlet } = await cluster(2, { joined: true })
  const release = await holdAtRestart(certlet, 'certs rotate node-1', nodes[0])
  const second = await certlet.json('certs rotate node-1 node-2 --timeout 5s')
  await release()
  expect(second).toMatchObject({ stopped: 'busy', nodes: [{ error: { code: 'busy' } }, { outcome: 'not-started' }] })
})
