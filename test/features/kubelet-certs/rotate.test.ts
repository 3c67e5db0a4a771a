import { readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { expect, test } from 'vitest'
import { snapshot } from '../../support/cli.js'
import {
  cluster,
  installed,
  onNode,
  outcomes,
  pairMatches,
  serial,
  setSettings,
  statuses,
} from '../../support/cluster.js'

test('every node gets a new key in two commands, and keeps its extra SANs', async () => {
  const { nodes, certlet, join } = await cluster(2)
  await Promise.all([join(nodes[0], '--role control-plane --extra-sans a.example.com'), join(nodes[1])])
  const before = nodes.map((node) => ({ key: installed(node).publicKey, commands: node.commands }))
  const result = await certlet.ok('certs rotate')
  for (const [index, node] of nodes.entries()) {
    const served = await node.served()
    expect(result.nodes.find(({ name }) => name === node.name)).toMatchObject({
      outcome: 'rotated',
      serial: served.serialNumber,
    })
    expect(served.publicKey.equals(before[index].key)).toBe(false)
    expect(node.commands - before[index].commands).toBe(2)
  }
  expect((await nodes[0].served()).checkHost('a.example.com')).toBe('a.example.com')
})

test('case 6: a new address is san-drift, and --if-needed rotates that node alone; so does a new version', async () => {
  const { nodes, certlet } = await cluster(2, { joined: true })
  const rotated = async () =>
    (await certlet.ok('certs rotate --if-needed')).nodes
      .filter(({ outcome }) => outcome !== 'skipped')
      .map(({ name }) => name)
  nodes[1].setAddresses([nodes[1].address, '203.0.113.9'])
  expect(await certlet.json('certs status node-1 node-2')).toMatchObject({
    exitCode: 1,
    nodes: [{ status: 'ok' }, { status: 'san-drift', detail: 'lacks 203.0.113.9' }],
  })
  expect(await rotated()).toEqual(['node-2'])
  await nodes[0].setVersion('v1.35.0')
  expect(await rotated()).toEqual(['node-1'])
  expect(await rotated()).toEqual([])
})

test('--no-restart is stale until a restart, and --if-needed leaves it so', async () => {
  const { node, certlet } = await cluster(1, { joined: true })
  const before = await serial(node)
  expect(outcomes(await certlet.ok('certs rotate --no-restart'))).toEqual(['installed'])
  expect(await statuses(certlet)).toEqual(['stale'])
  expect(outcomes(await certlet.ok('certs rotate --if-needed'))).toEqual(['skipped'])
  expect(await serial(node)).toBe(before)
  await node.restart()
  expect(await statuses(certlet)).toEqual(['ok'])
})

test('pruning spares the served pair, and a refused pair goes back to that one', async () => {
  const { node, certlet } = await cluster(1, { joined: true })
  const served = await serial(node)
  for (let round = 0; round < 4; round++) await certlet.ok('certs rotate --no-restart')
  expect(readdirSync(onNode(node, 'certlet')).filter((name) => name.startsWith('gen-'))).toHaveLength(3)
  node.refuseNewPairs()
  expect(await certlet.json('certs rotate --timeout 3s')).toMatchObject({
    exitCode: 1,
    nodes: [{ outcome: 'rolled-back' }],
  })
  expect([await serial(node), installed(node).serialNumber, pairMatches(node)]).toEqual([served, served, true])
})

test('a kubelet that comes back with the old pair fails the proof, and its files go back too', async () => {
  const { node, certlet } = await cluster(1, { joined: true })
  const served = await serial(node)
  node.keepOldPair()
  expect(await certlet.json('certs rotate')).toMatchObject({
    exitCode: 1,
    nodes: [{ outcome: 'rolled-back', error: { code: 'not-proven' } }],
  })
  expect(installed(node).serialNumber).toBe(served)
})

test('past the failure budget no node starts, and unreachable nodes do not count', async () => {
  const { nodes, certlet } = await cluster(4, { joined: true })
  const names = nodes.map(({ name }) => name).join(' ')
  await nodes[0].sshdDown()
  for (const node of nodes.slice(1, 3)) node.keepOldPair()
  const stopped = await certlet.json(`certs rotate ${names} --max-unavailable 100%`)
  expect(stopped).toMatchObject({ exitCode: 1, stopped: 'failures' })
  expect(outcomes(stopped)).toEqual(['failed', 'rolled-back', 'rolled-back', 'not-started'])
  expect(nodes[3].restarts).toBe(1)
  expect(outcomes(await certlet.json(`certs rotate ${names} --max-failures 2`)).at(-1)).toBe('rotated')
})

test('a connection that drops while the node is read is made again', async () => {
  const { node, certlet } = await cluster(1, { joined: true })
  node.dropAtCommand(1)
  expect((await certlet.json('certs rotate')).nodes).toMatchObject([{ outcome: 'rotated', serial: await serial(node) }])
  expect(node.restarts).toBe(2)
})

test('status names each state, and changes nothing', async () => {
  const { nodes, certlet } = await cluster(4, { joined: true })
  await nodes[0].sshdDown()
  await nodes[1].stop()
  writeFileSync(onNode(nodes[2], 'kubelet.key'), readFileSync(onNode(nodes[3], 'kubelet.key')))
  for (const file of ['kubelet.crt', 'kubelet.key']) rmSync(onNode(nodes[3], file))
  await nodes[3].restart()
  const state = () => [certlet.dir, ...nodes.map(({ pkiDir }) => pkiDir)].map(snapshot)
  const before = state()
  const result = await certlet.json('certs status node-1 node-2 node-3 node-4')
  expect(result.nodes.map(({ status }) => status)).toEqual(['unreachable', 'not-serving', 'stale', 'untrusted'])
  expect(result.nodes[0]).toMatchObject({ notAfter: null, sans: [], serial: null })
  expect([result.exitCode, state()]).toEqual([1, before])
  expect(outcomes(await certlet.ok('certs rotate --if-needed node-3 node-4'))).toEqual(['rotated', 'rotated'])
})

test('rollback returns to the earlier pair without the CA key, but to an untrusted one only by force', async () => {
  const { node, certlet, join } = await cluster()
  const own = await serial(node)
  await join(node)
  const first = await serial(node)
  setSettings(certlet, '{certificateLifetime: 30d}')
  await certlet.ok('certs rotate')
  rmSync(`${certlet.dir}/pki/kubelet-ca.key`)
  expect((await certlet.ok('certs rollback node-1 --dry-run')).nodes[0].plan[0]).toContain(first)
  expect((await certlet.ok('certs rollback node-1')).nodes).toMatchObject([{ outcome: 'rolled-back', serial: first }])
  expect([await serial(node), await statuses(certlet)]).toEqual([first, ['drift']])
  expect(await certlet.json('certs rollback node-1')).toMatchObject({
    exitCode: 1,
    nodes: [{ error: { code: 'previous-untrusted' } }],
  })
  await certlet.ok('certs rollback node-1 --force')
  expect(await serial(node)).toBe(own)
  expect((await certlet.json('certs rollback node-1')).nodes).toMatchObject([{ error: { code: 'no-previous-pair' } }])
})
