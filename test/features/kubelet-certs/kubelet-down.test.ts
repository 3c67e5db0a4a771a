import { cpSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { cli, scratch } from '../../support/cli.js'
import { cluster, installed, onNode, outcomes, serial } from '../../support/cluster.js'
import { dieAfterStart, isNewPair, killWhileSettling } from '../../support/failing-kubelet.js'

/** The timeout keeps the node from undoing the change by itself meanwhile. */
async function leftDown() {
  const made = await cluster(1, { joined: true })
  const { node, certlet } = made
  const [good, isNew] = [await serial(node), isNewPair(node)]
  await killWhileSettling(certlet, 'certs rotate --timeout 10m', node)
  await node.stop()
  return { ...made, good, refuseNewPairs: () => node.atStart((pair) => (isNew(pair) ? undefined : pair)) }
}

/** Earlier releases kept no file "restart", and their note "served" ended with the socket. */
function asEarlierRelease(node) {
  rmSync(onNode(node, 'certlet/restart'), { force: true })
  const served = onNode(node, 'certlet/served')
  writeFileSync(served, readFileSync(served, 'utf8').replace(':watched', ''))
}

test.each(['certs rotate --resume', 'certs rotate --if-needed'])(
  '%s starts a kubelet that a killed run left down',
  async (line) => {
    const { node, certlet } = await leftDown()
    expect((await certlet.ok(`${line} --dry-run`)).nodes[0].plan).toContain(
      'start the kubelet, and prove what it serves',
    )
    expect((await certlet.ok(line)).nodes).toMatchObject([{ outcome: 'rotated', serial: await serial(node) }])
  },
)

test.each([
  ['this release', () => {}],
  ['an earlier release', asEarlierRelease],
])('from another checkout, a kubelet that %s left down ends on the last good pair', async (_, rewrite) => {
  for (const [line, exitCode] of [
    ['certs rollback node-1', 0],
    ['certs rotate --timeout 5s', 1],
  ]) {
    const { node, certlet, box, good, refuseNewPairs } = await leftDown()
    rewrite(node)
    refuseNewPairs()
    const other = cli({ dir: scratch(), env: { HOME: box.home } })
    cpSync(certlet.dir, other.dir, { recursive: true, filter: (path) => !path.endsWith('journal.jsonl') })
    expect(await other.json(line)).toMatchObject({ exitCode, nodes: [{ outcome: 'rolled-back' }] })
    expect([await serial(node), installed(node).serialNumber]).toEqual([good, good])
  }
})

test('a resumed --restore starts the kubelet before it forgets the node', async () => {
  const { node, certlet, join } = await cluster()
  for (const file of ['kubelet.crt', 'kubelet.key']) rmSync(onNode(node, file))
  await join(node)
  await killWhileSettling(certlet, 'node remove node-1 --restore --timeout 10m', node)
  await node.stop()
  expect((await certlet.ok('node remove --restore --resume')).removed).toEqual(['node-1'])
  expect(await serial(node)).toBe(installed(node).serialNumber)
})

test('a kubelet that starts on no pair keeps the one it had, and holds up no other node', async () => {
  const { nodes, certlet } = await cluster(2, { joined: true })
  const before = await serial(nodes[0])
  asEarlierRelease(nodes[0])
  await nodes[0].stop()
  nodes[0].atStart(() => undefined)
  const result = await certlet.json('certs rotate node-1 node-2 --timeout 5s')
  expect([outcomes(result), installed(nodes[0]).serialNumber]).toEqual([['failed', 'rotated'], before])
})

test('a kubelet that was stopped on purpose stays so, and is a failure only once its host has joined', async () => {
  const { node, certlet, line } = await cluster()
  await node.stop()
  expect(outcomes(await certlet.ok(line(node)))).toEqual(['installed'])
  expect(outcomes(await certlet.ok('certs rotate'))).toEqual(['installed'])
  expect(outcomes(await certlet.ok('certs rotate --if-needed'))).toEqual(['skipped'])

  mkdirSync(join(node.root, 'etc/kubernetes'), { recursive: true })
  writeFileSync(join(node.root, 'etc/kubernetes/kubelet.conf'), 'kind: Config\n')
  const failed = { exitCode: 1, nodes: [{ error: { code: 'kubelet-down' } }] }
  const lines = [
    'rotate --if-needed',
    'rotate --if-needed --dry-run',
    'rotate --if-needed --no-restart',
    'rotate',
    'rollback node-1',
  ]
  for (const words of lines) expect(await certlet.json(`certs ${words}`), words).toMatchObject(failed)
  expect(node.restarts).toBe(0)
})

test('what systemd says decides between a kubelet that was stopped and one that failed', async () => {
  const { node, certlet } = await cluster(1, { joined: true })
  const says = (state) => node.standIn('systemctl', `case $* in *ActiveState*) echo '${state}' ;; *) real "$@" ;; esac`)
  await node.stop()
  asEarlierRelease(node)
  says('Result=success\nActiveState=inactive')
  expect((await certlet.json('certs rotate --if-needed')).nodes).toMatchObject([{ error: { code: 'kubelet-down' } }])
  says('Result=exit-code\nActiveState=activating')
  expect(outcomes(await certlet.ok('certs rotate --if-needed'))).toEqual(['rotated'])
})

test('a crash loop that an earlier release left is found while the kubelet is up, and ended', async () => {
  const { node, certlet } = await cluster(1, { joined: true })
  const [good, isBad] = [await serial(node), isNewPair(node)]
  await certlet.ok('certs rotate')
  asEarlierRelease(node)
  const justNow = 'ExecMainStartTimestampMonotonic=999999999999999999'
  node.standIn('systemctl', `case $* in *NRestarts*) echo NRestarts=4 ${justNow} ;; *) real "$@" ;; esac`)
  dieAfterStart(node, { isBad })
  await node.restart()
  const { nodes, stderr } = await certlet.json('certs rotate --if-needed --settle 3s')
  expect(nodes, stderr).toMatchObject([{ outcome: 'rolled-back' }])
  expect([await serial(node), installed(node).serialNumber]).toEqual([good, good])
})
