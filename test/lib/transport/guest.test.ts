import { existsSync, mkdirSync, symlinkSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { afterEach, describe, expect, onTestFinished, test, vi } from 'vitest'
import { parseConfig } from '../../../src/core/folder/config/config-file.js'
import { checkNode } from '../../../src/core/folder/config/schema.js'
import { givenNames } from '../../../src/core/node/san-policy.js'
import { createConnector } from '../../../src/lib/transport/connector.js'
import { scratch } from '../../support/cli.js'
import { guestAgent } from '../../support/guest-agent.js'
import { kubeVirt } from '../../support/kubevirt.js'

const LONG = 60_000
const BLOCKED = { error: { class: 'CommandNotFound', desc: 'Command guest-exec has been disabled' } }
const failure = (work) =>
  work.then(
    () => expect.unreachable(),
    (error) => error,
  )
const blockExec = (agent) => {
  agent.intercept = ({ execute }) => (execute === 'guest-exec' ? BLOCKED : undefined)
}

afterEach(() => vi.unstubAllEnvs())

function connector(options = {}) {
  const made = createConnector({ timeoutMs: LONG, acceptNewHostKey: false, readOnly: false, ...options })
  onTestFinished(() => made.close())
  return made
}

const viaQga = (agent, options, pin) => connector(options).connect({ via: 'qga', target: agent.path }, pin)

function viaKubeVirt(infra, { target = infra.target, ...given } = {}) {
  vi.stubEnv('PATH', infra.PATH)
  return connector({ infra: { kubeconfig: infra.kubeconfig, ...given } }).connect(
    { via: 'kubevirt', target },
    undefined,
  )
}

describe.each([
  ['qga', viaQga],
  ['virsh', (agent) => viaKubeVirt(kubeVirt(agent.path, { tools: ['virsh'] }))],
  ['virt-probe', (agent) => viaKubeVirt(kubeVirt(agent.path, { tools: ['virt-probe'], longestPauseMs: 20 }))],
])('through %s', (_, open) => {
  test('a script of any text and size runs with a usable PATH, and its output and status come back', async () => {
    const line = await open(await guestAgent({ env: { PATH: '/nowhere' } }))
    const script = `# ${'x'.repeat(200_000)}\nprintf '%s\\n' 'é "a" \\n * $b' | cat; printf 'one  *\\n\\\\two' >&2; exit 3`
    expect(await line.run(script, LONG)).toEqual({ exitCode: 3, stdout: 'é "a" \\n * $b\n', stderr: 'one  *\n\\two' })
    expect(await line.run('kill -9 $$', LONG)).toMatchObject({ exitCode: 137, stdout: '' })
  })

  test('a guest that blocks guest-exec is told how to allow it', async () => {
    const agent = await guestAgent()
    blockExec(agent)
    const { code, hint } = await failure(open(agent))
    expect(code).toBe('guest-exec-blocked')
    expect(hint).toContain('/etc/sysconfig/qemu-ga')
    expect(hint).toContain('SELinux')
  })
})

describe('qga', () => {
  test("an earlier client's answers and half request are passed over, and a script is in no argument", async () => {
    const stale = '{"return": {"pid": 1}}\n\xff{"return": 7}\n{"return": {"exi'
    const agent = await guestAgent({ stale, halfRequest: '{"execute":"guest-exec","argu' })
    const line = await viaQga(agent)
    expect((await line.run('echo secret', LONG)).stdout).toBe('secret\n')
    expect(line).toMatchObject({ privateInput: true, direct: false, address: undefined })
    expect(new Set(agent.requests.flatMap((request) => request.arguments.arg ?? []))).toEqual(new Set(['-s']))
  })

  test('an agent that starts late is asked again', async () => {
    const agent = await guestAgent()
    agent.intercept = () => (agent.requests.length === 1 ? null : undefined)
    expect((await viaQga(agent)).identity).toMatch(/^machine /)
  })

  test('commands overlap on the one connection, which other runs must wait for', async () => {
    const agent = await guestAgent()
    const go = join(scratch(), 'go')
    const run = connector()
    const [first, second] = await Promise.all([1, 2].map(() => run.connect({ via: 'qga', target: agent.path })))
    const long = first.run(`until [ -e ${go} ]; do sleep 0.1; done; echo long`, LONG)
    const other = await failure(viaQga(agent, { timeoutMs: 200 }))
    expect(other).toMatchObject({ code: 'unreachable', hint: expect.stringContaining('one client at a time') })
    expect((await second.run(`touch ${go}; echo short`, LONG)).stdout).toBe('short\n')
    await second.close()
    expect((await long).stdout).toBe('long\n')
    await first.close()
    await viaQga(agent)
  })

  test('an answer that comes after its timeout is not taken for the next', async () => {
    const agent = await guestAgent()
    const line = await viaQga(agent)
    agent.intercept = ({ execute }) => (execute === 'guest-exec' ? null : undefined)
    expect((await failure(line.run('echo first', 200))).code).toBe('timeout')
    agent.intercept = (_, socket) => {
      agent.intercept = () => undefined
      socket.write('{"return": {"pid": 1}}\n')
    }
    expect((await line.run('echo second', LONG)).stdout).toBe('second\n')
  })

  test('a dropped channel is reported, and the script runs on', async () => {
    const agent = await guestAgent()
    const [go, done] = ['go', 'done'].map((name) => join(scratch(), name))
    const line = await viaQga(agent)
    agent.intercept = ({ execute }, socket) => void (execute === 'guest-exec-status' && socket.destroy())
    const { code } = await failure(line.run(`until [ -e ${go} ]; do sleep 0.1; done; echo; touch ${done}`, LONG))
    writeFileSync(go, '')
    expect(code).toBe('connection-lost')
    await vi.waitUntil(() => existsSync(done), LONG)
  })

  test.each([
    [
      'output past the limit',
      { return: { exited: true, exitcode: 0, 'out-data': 'A'.repeat(5_700_000) } },
      'output-too-large',
    ],
    ['a line without end', 'A'.repeat(7_000_000), 'output-too-large'],
    ['nonsense', { return: [] }, 'bad-reply'],
    ['a restarted agent', { error: { desc: "Invalid parameter 'pid'" } }, 'connection-lost'],
    [
      "another process's result",
      { return: { exited: true, exitcode: 0, 'out-data': btoa('old\n') } },
      'connection-lost',
    ],
  ])('%s is no result', async (_, reply, code) => {
    const agent = await guestAgent()
    const line = await viaQga(agent)
    agent.intercept = ({ execute }) => (execute === 'guest-exec-status' ? reply : undefined)
    expect((await failure(line.run(':', LONG))).code).toBe(code)
  })

  test("a missing socket and QEMU's monitor are named as such", async () => {
    expect((await failure(viaQga({ path: join(scratch(), 'none') }))).message).toContain('no such socket')
    const monitor = await guestAgent({ stale: '{"QMP": {"version": {}}}\r\n' })
    expect((await failure(viaQga(monitor))).hint).toContain('org.qemu.guest_agent.0')
  })

  test('a guest is pinned by its machine ID, or known by the host key that SSH pinned', async () => {
    const root = scratch()
    mkdirSync(join(root, 'etc/ssh'), { recursive: true })
    writeFileSync(join(root, 'etc/machine-id'), 'abc\n')
    writeFileSync(join(root, 'etc/ssh/ssh_host_ed25519_key.pub'), 'ssh-ed25519 AAAA root@vm\n')
    const agent = await guestAgent({ env: { CERTLET_SANDBOX_ROOT: root } })
    const identity = async (pin) => {
      const line = await viaQga(agent, {}, pin)
      await line.close()
      return line.identity
    }
    const pin = await identity()
    expect(pin).toMatch(/^machine abc \S/)
    expect(await identity('ssh-ed25519 AAAA')).toBe('ssh-ed25519 AAAA')
    writeFileSync(join(root, 'etc/machine-id'), 'def\n')
    for (const old of [pin, 'ssh-ed25519 BBBB']) expect((await failure(identity(old))).code).toBe('other-machine')
  })

  test('two paths to one socket are one destination', async () => {
    const { path } = await guestAgent()
    symlinkSync(path, `${path}-link`)
    const [a, b] = await Promise.all(
      [path, `${path}-link`].map((target) => connector().destination({ via: 'qga', target })),
    )
    expect(a).toBe(b)
  })
})

describe('kubevirt', () => {
  const pod = (name, node, more) => ({ name, node, phase: 'Running', created: '2026-01-01T00:00:00Z', ...more })

  test('in a migration, the pod that has the machine is used, and a new connection follows it', async () => {
    const status = { phase: 'Running', nodeName: 'metal-1', migrationState: {} }
    const [source, target] = [pod('source', 'metal-1'), pod('target', 'metal-2', { created: '2026-02-01T00:00:00Z' })]
    const earlier = pod('earlier', 'metal-1', { phase: 'Succeeded' })
    const infra = kubeVirt((await guestAgent()).path, {
      status,
      pods: [earlier, target, { ...source, hasDomain: true }],
    })
    const line = await viaKubeVirt(infra)
    infra.set({ pods: [source, { ...target, hasDomain: true }] })
    expect((await failure(line.run(':', LONG))).code).toBe('connection-lost')
    const before = infra.calls().length
    const again = viaKubeVirt(infra)
    await vi.waitUntil(
      () =>
        infra
          .calls()
          .slice(before)
          .some((call) => call.includes('source')),
      LONG,
    )
    infra.set({ status: { ...status, nodeName: 'metal-2', migrationState: { completed: true } } })
    expect((await again).identity).toBe(line.identity)
  })

  test("a shell that was killed is no success, whatever virt-probe's status", async () => {
    const agent = await guestAgent()
    const line = await viaKubeVirt(kubeVirt(agent.path, { tools: ['virt-probe'], longestPauseMs: 20 }))
    agent.intercept = ({ execute }) =>
      execute === 'guest-exec-status' ? { return: { exited: true, signal: 9 } } : undefined
    expect((await failure(line.run(':', LONG))).code).toBe('connection-lost')
    expect((await failure(line.run('#'.repeat(300_000), LONG))).code).toBe('script-too-large')
  })

  test.each([
    [{}, { target: 'tenant/vm-2' }, 'unreachable', 'not found'],
    [{ status: { phase: 'Scheduling' } }, {}, 'unreachable', 'is Scheduling'],
    [{}, {}, 'unreachable', 'agent is not connected'],
    [{ forbidden: 'exec' }, {}, 'infra-refused', 'Forbidden'],
    [{ context: 'infra' }, { context: 'other' }, 'infra-refused', '"other" does not exist'],
  ])('%j with %j is %s', async (world, given, code, words) => {
    const error = await failure(viaKubeVirt(kubeVirt(join(scratch(), 'none'), world), given))
    expect(error).toMatchObject({ code, message: expect.stringContaining(words) })
  })

  test('KUBECONFIG never stands in for --infra-kubeconfig', async () => {
    const infra = kubeVirt(join(scratch(), 'none'))
    const empty = join(scratch(), 'empty')
    writeFileSync(empty, '')
    vi.stubEnv('KUBECONFIG', infra.kubeconfig)
    for (const kubeconfig of [undefined, '', empty, `${empty}-not`])
      expect((await failure(viaKubeVirt(infra, { kubeconfig }))).code).toBe('no-infra-kubeconfig')
    expect(infra.calls()).toEqual([])
  })
})

describe('targets', () => {
  const node = (via, target) => checkNode({ name: 'w1', role: 'worker', extraSans: [], via, target })

  test.each([
    ['qga', '/run/qemu/w1.qga'],
    ['kubevirt', 'tenant/w1.a'],
  ])('via %s, %s is no name of the node', (via, target) => {
    expect(node(via, target).target).toBe(target)
    expect(givenNames(node(via, target), [''])).toEqual(['w1'])
  })

  test.each([
    ['qga', 'w1.qga', 'absolute path'],
    ['qga', undefined, 'absolute path'],
    ['qga', `/${'a'.repeat(107)}`, '107 bytes'],
    ['kubevirt', 'w1', 'NAMESPACE/VMI'],
    ['kubevirt', 'tenant/--all', 'NAMESPACE/VMI'],
    ['kubevirt', 'a/b/c', 'NAMESPACE/VMI'],
    ['ssh', 'tenant/w1', 'not a host name'],
  ])('via %s, %s is refused', (via, target, words) => {
    expect(() => node(via, target)).toThrow(words)
  })

  test('certlet.yaml is refused at the line of the target', () => {
    const text = 'version: 1\nnodes:\n  - name: w1\n    via: kubevirt\n    target: 192.0.2.1\n'
    expect(() => parseConfig('certlet.yaml', text)).toThrow(/line 5.*NAMESPACE\/VMI/)
  })
})
