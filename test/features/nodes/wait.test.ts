import { mkdirSync, symlinkSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { expect, onTestFinished, test, vi } from 'vitest'
import { openContext } from '../../../src/core/context/context.js'
import { waitForNode } from '../../../src/features/nodes/wait.js'
import { snapshot } from '../../support/cli.js'
import { cluster, outcomes } from '../../support/cluster.js'
import { guestAgent } from '../../support/guest-agent.js'
import { kubeVirt } from '../../support/kubevirt.js'

const SENTINEL = '/run/cluster-api/bootstrap-success.complete'

function finish(node, sentinel = SENTINEL) {
  mkdirSync(dirname(node.root + sentinel), { recursive: true })
  writeFileSync(node.root + sentinel, '')
}

/** Waits in this process. Each new cause of "not yet" goes to `heard`. */
function waiter({ box, certlet }) {
  vi.stubEnv('HOME', box.home)
  vi.stubEnv('SSH_AUTH_SOCK', '')
  onTestFinished(() => vi.unstubAllEnvs())
  return ({ heard = () => {}, infra, ...options } = {}) => {
    const progress = { begin() {}, step() {}, finish() {}, warn: heard }
    const run = { dir: certlet.dir, timeoutMs: 30_000, dryRun: true, progress, infra }
    const defaults = { name: 'node-1', given: {}, sentinel: SENTINEL, waitMs: 30_000 }
    return openContext(run, (opened) => waitForNode(opened, { ...defaults, ...options }))
  }
}

const saying = (child, text) =>
  new Promise((resolve) => child.stderr.on('data', (chunk) => String(chunk).includes(text) && resolve()))

test('follows a machine through its boot, and a reboot', async () => {
  const scene = await cluster()
  const { node } = scene
  await node.sshdDown()
  const causes = []
  const stages = [() => node.sshdUp(), () => node.sshdDown(), () => node.sshdUp().then(() => finish(node))]
  const heard = (cause) => stages[causes.push(cause) - 1]()
  expect(await waiter(scene)({ heard })).toMatchObject({ name: 'node-1', check: 'ssh' })
  expect(causes).toEqual(['cannot reach', 'does not exist', 'was lost'].map((text) => expect.stringContaining(text)))
})

test('waits for a guest agent to appear, and leaves its socket to others meanwhile', async () => {
  const scene = await cluster()
  const agent = await guestAgent({ env: scene.node.env })
  const given = { via: 'qga', target: `${agent.path}-late` }
  const wait = waiter(scene)
  const causes = []
  const secondClient = () => wait({ given, sentinel: '/' }).then(() => finish(scene.node))
  const stages = [() => symlinkSync(agent.path, given.target), secondClient]
  const heard = (cause) => stages[causes.push(cause) - 1]()
  expect(await wait({ given, heard })).toMatchObject({ check: 'guest-agent' })
  expect(causes).toEqual(['no such socket', 'does not exist'].map((text) => expect.stringContaining(text)))
  await expect(wait({ given, check: 'ssh' })).rejects.toMatchObject({ code: 'wrong-check' })
})

test("waits for a KubeVirt guest's pod", async () => {
  const scene = await cluster()
  const agent = await guestAgent({ env: scene.node.env })
  const { target, kubeconfig, PATH, set } = kubeVirt(agent.path, { pods: [] })
  vi.stubEnv('PATH', PATH)
  finish(scene.node)
  const pods = [{ name: 'virt-launcher-vm-1-aaaaa', node: 'metal-1', phase: 'Running', hasDomain: true }]
  const heard = vi.fn(() => set({ pods }))
  const waited = await waiter(scene)({ given: { via: 'kubevirt', target }, infra: { kubeconfig }, heard })
  expect(waited.check).toBe('guest-agent')
  expect(heard.mock.calls).toEqual([[expect.stringContaining('no running virt-launcher pod')]])
})

test('the timeout names the last cause, and a key that is not authorised is one', async () => {
  const scene = await cluster()
  const wait = waiter(scene)
  const timeout = (cause) => ({ code: 'wait-timeout', exitCode: 1, message: expect.stringMatching(cause) })
  await expect(wait({ waitMs: 0 })).rejects.toMatchObject(timeout(/^node-1: .*complete does not exist/))
  await expect(wait({ waitMs: 250, given: { user: 'late' } })).rejects.toMatchObject(timeout(/no key was accepted/))
  await scene.node.sshdDown()
  await expect(wait({ waitMs: 0 })).rejects.toMatchObject(timeout(/cannot reach/))
})

test('another machine is refused at once, by known_hosts or by the pin', async () => {
  const scene = await cluster(2)
  const { nodes, box } = scene
  await scene.join(nodes[0])
  const [line] = nodes.map((node) => node.newHostKey())
  for (const node of nodes) finish(node)
  const heard = vi.fn()
  const wait = waiter(scene)
  await expect(wait({ name: 'node-2', heard })).rejects.toMatchObject({ code: 'host-key-changed' })
  writeFileSync(join(box.home, '.ssh/known_hosts'), `${line}\n`)
  const hint = expect.stringContaining('node-1 --replace')
  await expect(wait({ heard })).rejects.toMatchObject({ code: 'other-machine', hint })
  expect(heard).not.toHaveBeenCalled()
  expect(await wait({ anyMachine: true })).toMatchObject({ check: 'ssh' })
})

test('a node that is not recorded is waited for, and nothing is written anywhere', async () => {
  const { node, certlet, box } = await cluster()
  const sentinel = `/run/it's $(touch here) *`
  finish(node, sentinel)
  writeFileSync(join(box.home, '.ssh/known_hosts'), '')
  const everything = () => [certlet.dir, box.home, node.root].map(snapshot)
  const before = everything()
  const line = `node wait fresh -t 127.0.0.1 -p ${node.sshPort} --check ssh --accept-new-host-key --sentinel`
  expect(await certlet.ok([...line.split(' '), sentinel])).toMatchObject({ name: 'fresh', sentinel, found: true })
  expect(everything()).toEqual(before)
})

test('none dials nothing, and bad input is refused before anything is dialled', async () => {
  const scene = await cluster()
  const { node, certlet } = scene
  const wait = waiter(scene)
  expect(await wait({ check: 'none' })).toEqual({ name: 'node-1', check: 'none', waitedMs: 0 })
  await expect(wait({ check: 'guest-agent' })).rejects.toMatchObject({ code: 'wrong-check', exitCode: 2 })
  await expect(wait({ check: 'ssh', given: { via: 'local' } })).rejects.toMatchObject({ code: 'wrong-check' })
  for (const line of ['wait node-1 --sentinel done', 'bootstrap node-1 --sentinel /done']) {
    expect(await certlet.run(`node ${line}`)).toMatchObject({
      exitCode: 2,
      stderr: expect.stringMatching(/--sentinel/),
    })
  }
  expect(node.commands).toBe(0)
})

test('bootstrap --wait changes nothing until the sentinel is there, and Ctrl-C ends it', async () => {
  const { node, certlet, line } = await cluster()
  const before = snapshot(certlet.dir)
  const [stopped, patient] = [0, 1].map(() => certlet.run(line(node, '--wait --json')))
  await Promise.all([stopped, patient].map((child) => saying(child, 'not yet')))
  stopped.kill('SIGINT')
  expect((await stopped).exitCode).toBe(130)
  expect([snapshot(certlet.dir), node.restarts]).toEqual([before, 0])
  finish(node)
  expect(outcomes(JSON.parse((await patient).stdout))).toEqual(['rotated'])
})
