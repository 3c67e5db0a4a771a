import { execFileSync } from 'node:child_process'
import { readFileSync, statSync, symlinkSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, test } from 'vitest'
import { leasePath } from '../../../../src/lib/kube/object.js'
import { failure } from '../../../support/api-server.js'
import { scratch } from '../../../support/cli.js'
import { failureOf, soon } from '../../kube/support.js'
import { LONG, podCluster } from './support.js'

const TOOLS = 'mkdir base64 gzip mkfifo head dd tr sed rm sleep uname date cat'

/** A PATH that has only these programs, and those that every node has. */
function pathWith(programs) {
  const folder = scratch()
  const found = execFileSync('sh', ['-c', `for each in ${TOOLS} ${programs}; do command -v $each; done`]).toString()
  for (const path of found.trim().split('\n')) symlinkSync(path, join(folder, path.split('/').at(-1)))
  return { PATH: folder }
}

const created = ({ requests }) =>
  requests.filter(
    ({ method, path, query }) => method === 'POST' && path.includes('/namespaces/') && !query.has('dryRun'),
  )

describe('a connection', () => {
  test.each([
    ['curl', false],
    ['openssl timeout', true],
  ])('with only %s runs any script, carries secrets only if it can seal, and leaves nothing', async (tools, seals) => {
    const { open, api, loops } = await podCluster({ env: pathWith(tools) })
    const line = await open()
    expect(line).toMatchObject({ privateInput: seals, sessionPid: loops[0].pid })
    const script = `printf '%s\\n' 'é "a" \\n * $$ $(b)'; printf 'one  *\\n\\\\two' >&2; exit 3`
    expect(await line.run(script, LONG)).toEqual({
      exitCode: 3,
      stdout: 'é "a" \\n * $$ $(b)\n',
      stderr: 'one  *\n\\two',
    })
    await line.close()
    expect(api.objects).toEqual({})
    expect(await loops[0].exited).toEqual([0, null])
    expect((await failureOf(line.run(':', LONG))).code).toBe('connection-lost')
  })

  test('runs scripts side by side, and joins a reply of several parts', async () => {
    const { open, loops, api, pathOf } = await podCluster()
    const line = await open()
    expect(statSync(join(loops[0].root, 'certlet')).mode & 0o777).toBe(0o700)
    const pipe = join(loops[0].root, 'pipe')
    execFileSync('mkfifo', [pipe])
    const [read] = await Promise.all([
      line.run(`cat ${pipe}`, LONG),
      line.run(`head -c 240000 /dev/urandom | base64 | tr -d '\\n' >${pipe}`, LONG),
    ])
    expect(Buffer.from(read.stdout, 'base64')).toHaveLength(240_000)
    await soon(() => expect(api.objects[pathOf(/-out$/)].data).toEqual({}))
  })

  test('outlasts an outage that is longer than the timeout, and runs no script twice', async () => {
    const cluster = await podCluster()
    const line = await cluster.open()
    const count = join(cluster.loops[0].root, 'count')
    let failedWrites = 0
    // certlet's writes take effect, but are reported as failed. The pod's are refused.
    cluster.fault = ({ method, path, body }) => {
      if (method !== 'PATCH') return undefined
      if (path.endsWith('-in')) {
        cluster.api.objects[path].data = body[0].value
        failedWrites++
      }
      return failure(500)
    }
    const first = line.run(`echo x >>${count}`, LONG)
    await soon(() => expect(failedWrites).toBeGreaterThan(1))
    const late = line.run('echo late', 1)
    cluster.api.dropWatches('end')
    cluster.fault = () => undefined
    expect(await Promise.all([first, late])).toMatchObject([{ exitCode: 0 }, { stdout: 'late\n' }])
    expect(readFileSync(count, 'utf8')).toBe('x\n')
  })

  test('is lost when its pod ends, and refuses another machine', async () => {
    const { open, api, pathOf, connector } = await podCluster()
    const line = await open()
    const running = failureOf(line.run('sleep 60', LONG))
    api.objects[pathOf(/\/pods\//)].status = { phase: 'Failed', reason: 'Evicted' }
    expect((await running).code).toBe('connection-lost')
    expect((await failureOf(open('machine other n1'))).code).toBe('other-machine')
    await connector.close()
    expect(api.objects).toEqual({})
  })

  test('is removed by its pod once the heartbeat has stopped', async () => {
    const { open, api, loops, pathOf } = await podCluster({ settings: { silence_seconds: 0 } })
    await open()
    api.dropWatches('end')
    expect(await loops[0].exited).toEqual([0, null])
    expect(pathOf(/serviceaccounts/)).toBeUndefined()
  })
})

describe('a refusal', () => {
  const silent = { conditions: [{ type: 'Ready', status: 'Unknown' }] }
  const podSecurity = failure(403, 'pods "x" is forbidden: violates PodSecurity "baseline:latest": privileged')

  test.each([
    [
      'missing rights',
      ({ api }) => Object.assign(api, { allows: ({ verb, resource }) => verb !== '*' && resource !== 'roles' }),
      /lacks: create roles kube-system, delete roles kube-system /,
    ],
    [
      'Pod Security',
      (cluster) => Object.assign(cluster, { fault: ({ path }) => (path.endsWith('/pods') ? podSecurity : undefined) }),
      /Pod Security \(baseline:latest\) .* kube-system/,
    ],
    ['a silent kubelet', ({ api }) => Object.assign(api.nodes[0].status, silent), /NotReady.*needs SSH/],
    ['an unknown Node', ({ api }) => api.nodes.pop(), /no such Node.*needs SSH/],
    ['an expired login', ({ api }) => Object.assign(api, { token: 'another' }), /Unauthorized.*needs SSH/],
    ['a dead API server', ({ api }) => api.die(), /needs SSH/],
  ])('names %s before anything is created', async (_, arrange, text) => {
    const cluster = await podCluster({ kubelet() {} })
    arrange(cluster)
    const { message, hint } = await failureOf(cluster.open())
    expect(`${message} ${hint}`).toMatch(text)
    expect(created(cluster.api)).toEqual([])
  })

  test.each([
    ['is NotReady, but renews its Lease, gets three timeouts', silent, 0, 'within 0.06s'],
    ['is Ready, but has a stale Lease, gets one', {}, 60_000, 'within 0.02s'],
  ])('a Node that %s', async (_, status, ageMs, text) => {
    const { open, api } = await podCluster({ kubelet() {}, timeoutMs: 20 })
    Object.assign(api.nodes[0].status, status)
    const spec = { renewTime: new Date(Date.now() - ageMs).toISOString() }
    api.objects[leasePath('kube-node-lease', 'n1')] = { metadata: { name: 'n1' }, spec }
    expect((await failureOf(open())).message).toContain(text)
  })

  const inState = (state) => ({ containerStatuses: [{ state }] })

  test.each([
    [inState({ waiting: { reason: 'ErrImagePull', message: 'no route' } }), /cannot pull .*pause:.*no route/, LONG],
    [inState({ terminated: { message: 'the node has no gzip\n' } }), /failed: the node has no gzip/, LONG],
    [{ phase: 'Failed', reason: 'OutOfpods', message: 'Node is full' }, /failed: Node is full/, LONG],
    [{ phase: 'Pending' }, /no answer.*needs SSH/, 50],
  ])('names why a pod does not start, and leaves nothing: %j', async (status, text, timeoutMs) => {
    const { open, api, connector } = await podCluster({ kubelet: (pod) => Object.assign(pod, { status }), timeoutMs })
    const { message, hint } = await failureOf(open())
    expect(`${message} ${hint}`).toMatch(text)
    await connector.close()
    expect(api.objects).toEqual({})
  })
})
