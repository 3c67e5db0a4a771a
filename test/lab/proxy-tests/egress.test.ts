import { randomUUID } from 'node:crypto'
import { writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { afterAll, afterEach, beforeAll, expect, test } from 'vitest'
import { cli, scratch } from '../../support/cli.js'
import { blockDirect, interceptingCa, type LabProxy, startSquid } from '../egress.js'
import { eventually, host } from '../hosts.js'
import { kubectl, kubeletLogs, podLog, runOnce, startPod } from '../kubernetes.js'
import { filesHolding, sampleArguments, tracesOf } from '../leaks.js'
import { REGISTRY, startRegistry } from '../registry.js'
import { complaintsOfSystemd, environmentOf, mainPid, readBySystemd } from '../systemd.js'

// These tests take two nodes behind a proxy and out again, so each starts where the one before ended.
const ENV_FILE = '/etc/certlet/proxy.env'
const UNITS = ['containerd', 'kubelet']
const APPLY = `proxy apply --check-host ${REGISTRY}`
const [first, worker, gate] = [host(1), host(2), host(3)]
const nodes = [first, worker]
const word = randomUUID().replaceAll('-', '')
const [user, wrong, password, nextPassword] = ['nodes', `${word}?`, `a@b:c%41 $HOME "${word}" \\n`, `'${word}' #%\\`]
const certlet = cli({ env: { KUBECONFIG: process.env.KUBECONFIG } })

const outputs: string[] = []
const commandLines = new Set<string>()
const cleanups: (() => unknown)[] = []
const original = { etc: [], tasks: [], containers: {}, log: '' }
let squid: LabProxy
let registry: Awaited<ReturnType<typeof startRegistry>>

async function run(line, input?) {
  const result = await sampleArguments(commandLines, certlet.json(line, {}, input ? { input } : {}))
  outputs.push(JSON.stringify(result))
  return result
}

async function ok(line, input?) {
  const result = await run(line, input)
  expect(result.exitCode, result.stderr).toBe(0)
  return result
}

const onEach = (look) => Promise.all(nodes.map(look))
const column = (report, field) => report.nodes.map((node) => node[field])
const dropIn = (unit) => `/etc/systemd/system/${unit}.service.d/zz-certlet-proxy.conf`
const pids = () => onEach((node) => Promise.all(UNITS.map((unit) => mainPid(node, unit))))
const etc = () =>
  onEach(async (node) => {
    const listing = await node.sh(`find /etc -printf '%p %y %m %U %l\\n'; find /etc -type f -exec cksum {} +`)
    return listing.split('\n').sort()
  })

/** Runs an image that no node has, in a new pod: a pod that has failed to pull waits before it tries again. */
async function pull() {
  const image = await registry.publish()
  return { image, outcome: await runOnce(image, worker) }
}

async function expectPullThroughSquid() {
  const { image, outcome } = await pull()
  expect(outcome).toBe(image)
  // Squid sees the path only because it has opened the TLS, which containerd allows only with the proxy's CA.
  const blobs = `https://${REGISTRY}/v2/${image.split(/[/:]/)[1]}/blobs/`
  const line = new RegExp(`${worker.address} \\S+/200 \\d+ GET ${blobs}\\S+ ${user} `)
  await eventually(async () => line.test(await squid.log()), "the layer in squid's log")
}

/** "ID PID RUNNING" of each container and sandbox. */
async function tasks() {
  const lists = await onEach((node) => node.sh("ctr -n k8s.io tasks list | grep RUNNING | tr -s ' '"))
  return lists.join('\n').split('\n')
}

/** What Kubernetes says of each running pod's container. */
async function containers() {
  const { items } = JSON.parse(await kubectl('get', 'pods', '--all-namespaces', '--output=json'))
  const running = items.filter(({ status }) => status.containerStatuses?.[0].state.running)
  const summary = ([{ containerID, restartCount }]) => ({ containerID, restartCount })
  return Object.fromEntries(running.map(({ metadata, status }) => [metadata.name, summary(status.containerStatuses)]))
}

async function expectSamePods() {
  expect(await tasks()).toEqual(expect.arrayContaining(original.tasks))
  await expect.poll(containers, { interval: 500, timeout: 60_000 }).toMatchObject(original.containers)
  expect(await podLog('bystander')).toBe(original.log)
}

beforeAll(async () => {
  registry = await startRegistry(gate, [worker])
  squid = await startSquid(gate, { user, password, intercept: REGISTRY })
  cleanups.push(registry.stop, squid.stop, () => kubectl('delete', 'pod', 'bystander', '--now', '--wait=false'))
  await worker.sh('systemctl restart containerd')
  await Promise.all([
    startPod('bystander', worker),
    certlet.ok('pki init').then(() => certlet.ok('node import --from-cluster')),
  ])
  await eventually(async () => Object.keys(await containers()).length === 5, 'it and the four static pods to run')
  Object.assign(original, {
    etc: await etc(),
    tasks: await tasks(),
    containers: await containers(),
    log: await podLog('bystander'),
  })
  expect(original.tasks).toHaveLength(10)
})

afterEach(async ({ task }) => {
  if (task.result?.state === 'fail') console.error(await kubeletLogs(nodes), await squid.log())
})

afterAll(async () => {
  for (const cleanup of cleanups) await cleanup()
})

test('a pull works until the direct way is blocked', async () => {
  const { image, outcome } = await pull()
  expect(outcome).toBe(image)
  cleanups.push(await blockDirect(worker, [gate]))
  expect((await pull()).outcome).toContain(`${gate.address}:443: connect: connection refused`)
})

test('a wrong password is named, and no node changes', async () => {
  const ca = join(scratch(), 'proxy.crt')
  writeFileSync(ca, await interceptingCa(gate))
  await ok(`proxy set --https-proxy ${squid.url} --username ${user} --password-stdin --ca-file ${ca}`, wrong)
  const before = await pids()
  const report = await run(APPLY)
  expect(report.exitCode).toBe(1)
  expect(column(report, 'error')).toContainEqual(
    expect.objectContaining({ code: 'proxy-credentials', message: expect.stringContaining('password') }),
  )
  expect([await pids(), await etc()]).toEqual([before, original.etc])
})

test('after proxy apply, the pull goes through the proxy', async () => {
  await ok('proxy set --password-stdin', password)
  expect((await ok(APPLY)).nodes).toMatchObject(Array(2).fill({ outcome: 'changed', restarted: UNITS }))
  await expectPullThroughSquid()
  await expectSamePods()
})

test('systemd accepts the drop-ins, and reads from the file what the processes have', async () => {
  expect(await complaintsOfSystemd(worker)).toBe('')
  const misspell = (unit) =>
    `sed s/^EnvironmentFile/EnvFile/ ${dropIn(unit)} >/run/verify/${unit}; mount --bind /run/verify/${unit} ${dropIn(unit)}`
  const complaints = await complaintsOfSystemd(worker, UNITS.map(misspell).join('; '))
  for (const unit of UNITS) expect(complaints).toMatch(new RegExp(`${dropIn(unit)}:\\d+: Unknown key.*EnvFile`))

  const variables = await readBySystemd(worker, ENV_FILE)
  expect(decodeURIComponent(new URL(variables.HTTPS_PROXY).password)).toBe(password)
  for (const unit of UNITS) expect(await environmentOf(worker, unit)).toMatchObject(variables)
})

test('a new password is drift until it is applied, and then pulls work again with no pod restarted', async () => {
  await squid.setPassword(nextPassword)
  expect((await pull()).outcome).toContain('Proxy Authentication Required')
  await ok('proxy set --password-stdin', nextPassword)
  const [shown, doctor] = [await run('proxy show'), await run('doctor')]
  expect([shown.exitCode, column(shown, 'status')]).toEqual([1, ['drift', 'drift']])
  expect(doctor.findings.find(({ code }) => code === 'proxy-drift').subjects).toMatchObject([
    { name: 'n1' },
    { name: 'n2' },
  ])

  expect(column(await ok(APPLY), 'outcome')).toEqual(['changed', 'changed'])
  await expectPullThroughSquid()
  await expectSamePods()
})

test('a second apply restarts nothing, and no drift is left', async () => {
  const before = [await pids(), await etc()]
  expect(column(await ok(APPLY), 'outcome')).toEqual(['skipped', 'skipped'])
  expect([await pids(), await etc()]).toEqual(before)
  const { exitCode, all } = await certlet.run('proxy show --verbose', {}, { all: true })
  outputs.push(all)
  expect([exitCode, all]).toEqual([0, expect.stringContaining(`***@${new URL(squid.url).host}`)])
})

test('the passwords are in one private file on each machine, and nowhere else', async () => {
  const traces = tracesOf(word)
  const units = UNITS.join(' ')
  const texts = [
    ...commandLines,
    ...outputs,
    ...(await onEach((node) => node.sh(`systemctl show ${units}; systemctl cat ${units}`))),
    await kubectl('get', 'events,pods,nodes', '--all-namespaces', '--output=json'),
    await kubectl('exec', 'bystander', '--', 'env'),
  ]
  expect(texts).toContainEqual(expect.stringContaining('/usr/bin/systemctl restart containerd'))
  expect(texts.filter((text) => traces.some((trace) => text.includes(trace)))).toEqual([])
  for (const node of nodes) {
    // The upper layer holds all that the host has written to /etc, /var/lib and /var/log.
    const upper = `${process.env.LAB}/hosts/${node.name}/upper`
    expect(await filesHolding(traces, [upper, '/run'], node)).toEqual([`600 root ${upper}${ENV_FILE}`])
  }
  expect(await filesHolding(traces, [certlet.dir, process.env.HOME])).toEqual([expect.stringMatching(/^600 root /)])
})

test('a drop-in that was deleted is drift; proxy unset and apply leave /etc as it was', async () => {
  await worker.sh(`rm -r ${dirname(dropIn('containerd'))}`)
  expect((await run('proxy show')).nodes).toMatchObject([
    { status: 'ok' },
    { status: 'drift', drift: [{ unit: 'containerd' }] },
  ])
  await ok('proxy unset')
  expect(column(await ok('proxy apply'), 'outcome')).toEqual(['changed', 'changed'])
  expect(await etc()).toEqual(original.etc)
  for (const unit of UNITS) expect(Object.keys(await environmentOf(worker, unit)).join()).not.toMatch(/proxy|SSL/i)
  await expectSamePods()
})
