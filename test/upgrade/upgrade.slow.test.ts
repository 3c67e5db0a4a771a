// What a released build left in the folder, on nodes and in the cluster must work with today's build.
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { agentOn } from '../support/agent.js'
import { nodeObject, startApiServer } from '../support/api-server.js'
import { dial } from '../support/ca-rotation.js'
import { cli, scratch, snapshot } from '../support/cli.js'
import { outcomes, serial, statuses } from '../support/cluster.js'
import { manifestText, runApiServer } from '../support/control-plane.js'
import { startProxy } from '../support/proxy.js'
import { startSandbox } from '../support/sandbox.js'
import { startEnrollment } from '../support/service.js'
import { buildCommit } from './release.js'

const RELEASE = '42d3474'
const executable = await buildCommit(RELEASE)

/** A sandbox node, and a folder that the release has made. `old` and `today` run the two builds in that folder. */
async function releasedFolder() {
  const box = await startSandbox()
  onTestFinished(() => box.close())
  const today = cli({ env: { HOME: box.home } })
  const old = cli({ dir: today.dir, env: today.env, executable })
  await old.ok('pki init')
  const [node] = box.nodes
  const bootstrap = (flags) => old.ok(`node bootstrap node-1 --kubelet-port ${node.kubeletPort} ${flags}`)
  return { node, old, today, bootstrap, ca: today.read('pki/kubelet-ca.crt') }
}

test("its node rotates, and rolls back through each pair to the kubelet's own", async () => {
  const { node, old, today, bootstrap, ca } = await releasedFolder()
  const [own, untouched] = [await serial(node), snapshot(node.pkiDir)]
  await bootstrap('--extra-sans kept.example')
  const first = await serial(node)
  await old.ok('certs rotate')
  const second = await serial(node)
  expect(second).not.toBe(first)

  expect(await statuses(today)).toEqual(['ok'])
  expect(outcomes(await today.ok('certs rotate --if-needed'))).toEqual(['skipped'])
  expect(outcomes(await today.ok('certs rotate'))).toEqual(['rotated'])
  expect(await serial(node)).not.toBe(second)
  expect([await dial(node, ca), (await node.served()).checkHost('kept.example')]).toEqual(['ok', 'kept.example'])

  for (const earlier of [second, first]) {
    expect(outcomes(await today.ok('certs rollback node-1'))).toEqual(['rolled-back'])
    expect([await serial(node), await statuses(today)]).toEqual([earlier, ['ok']])
  }
  await today.ok('node remove node-1 --restore')
  expect([await serial(node), snapshot(node.pkiDir)]).toEqual([own, untouched])
})

test('its node rolls back at once, and its backup gives a folder that manages the node', async () => {
  const { node, old, today, bootstrap, ca } = await releasedFolder()
  await bootstrap('--role control-plane')
  const first = await serial(node)
  await old.ok('certs rotate')
  const [backup, env] = [join(scratch(), 'backup.age'), { CERTLET_BACKUP_PASSPHRASE: 'from the release' }]
  await old.ok(`pki backup ${backup}`, env)

  const restored = cli({ env: today.env })
  await restored.ok(`pki restore ${backup}`, env)
  for (const file of ['certlet.yaml', 'pki/kubelet-ca.key', 'state/ledger.jsonl']) {
    expect(restored.read(file)).toBe(old.read(file))
  }
  await restored.ok('certs rollback node-1')
  expect(await serial(node)).toBe(first)
  expect(outcomes(await restored.ok('certs rotate'))).toEqual(['rotated'])
  expect([await dial(node, ca), await statuses(restored)]).toEqual(['ok', ['ok']])
})

test('its proxy files count as applied, and can be changed and removed', async () => {
  const { node, old, today, bootstrap } = await releasedFolder()
  const proxy = await startProxy({ credentials: { user: 'ops', password: 'stored' } })
  onTestFinished(() => proxy.close())
  node.addRuntime('containerd')
  await old.ok(`proxy set --https-proxy ${proxy.url} --username ops --password-stdin`, {}, { input: 'stored' })
  await bootstrap('--with-proxy')
  const inUse = node.environment('containerd').HTTPS_PROXY
  expect(inUse).toContain('ops:stored@')

  expect((await today.ok('proxy show')).nodes).toMatchObject([{ status: 'ok' }])
  expect(outcomes(await today.ok('proxy apply'))).toEqual(['skipped'])
  await today.ok('proxy set --no-proxy added.example')
  expect(outcomes(await today.ok('proxy apply'))).toEqual(['changed'])
  expect(node.environment('kubelet')).toMatchObject({
    HTTPS_PROXY: inUse,
    NO_PROXY: expect.stringContaining('added.example'),
  })

  await today.ok('proxy unset')
  expect(outcomes(await today.ok('proxy apply'))).toEqual(['changed'])
  expect(node.environment('containerd').HTTPS_PROXY).toBeUndefined()
  expect(JSON.stringify(snapshot(join(node.root, 'etc')))).not.toMatch(/proxy/i)
})

test('the backup of its unfinished proxy change stays while the kubelet is down, and is then removed', async () => {
  const { node, old, today, bootstrap } = await releasedFolder()
  const proxy = await startProxy()
  onTestFinished(() => proxy.close())
  const files = () => Object.keys(snapshot(join(node.root, 'etc/certlet'))).sort()
  await old.ok(`proxy set --https-proxy ${proxy.url}`)
  await bootstrap('--with-proxy')
  await old.ok('proxy set --no-proxy added.example')
  node.standIn('rm', 'case $2 in *.certlet-old) [ ! -e "$2" ] || exit 1 ;; esac\nreal "$@"')
  expect((await old.json('proxy apply')).nodes).toMatchObject([{ error: { code: 'backup-left' } }])
  node.standIn('rm', 'real "$@"')
  expect((await today.json('proxy show')).nodes).toMatchObject([{ status: 'drift' }])

  await node.stop()
  expect((await today.json('proxy apply')).nodes).toMatchObject([{ error: { code: 'kubelet-down' } }])
  expect(files()).toEqual(['.proxy.env.certlet-old', 'proxy.env'])
  await node.start()
  await today.ok('proxy apply')
  expect([files(), node.environment('kubelet').NO_PROXY]).toEqual([['proxy.env'], expect.stringContaining('added')])
})

test('its trust apply counts as applied, gives a new folder the inventory, and can be removed', async () => {
  const { node, old, today, bootstrap } = await releasedFolder()
  await bootstrap('--role control-plane --extra-sans kept.example')
  const labels = { 'node-role.kubernetes.io/control-plane': '' }
  const api = await startApiServer({ nodes: [nodeObject('node-1', { InternalIP: node.address }, labels)] })
  const kube = `--kubeconfig ${api.kubeconfig()}`
  const apiServer = runApiServer(node)
  await old.ok(`trust apply ${kube}`)
  expect(apiServer.manifest()).toContain('--kubelet-certificate-authority')

  expect(await today.ok(`trust apply ${kube}`)).toMatchObject({ apiServers: [{ outcome: 'skipped' }], steps: [] })
  const fresh = cli()
  await fresh.ok('pki init')
  const { nodes } = await fresh.ok(`node import --from-cluster ${kube}`)
  expect(nodes).toMatchObject([{ name: 'node-1', role: 'control-plane', extraSans: ['kept.example'] }])

  await today.ok(`trust remove ${kube}`)
  expect([apiServer.manifest(), api.list('/api/v1/namespaces/kube-system/configmaps')]).toEqual([manifestText(), []])
})

test("its enrolled node renews at today's service, with the old agent and with today's", async () => {
  const { node, old, today, ca } = await releasedFolder()
  const [oldAgent, agent] = [agentOn(node, { executable }), agentOn(node)]
  const { token } = await old.ok('token create node-1')
  await old.ok(`node edit node-1 --target 127.0.0.1 --kubelet-port ${node.kubeletPort}`)
  await old.ok('token create node-2')
  const oldService = await startEnrollment(old)
  const enrolled = await oldAgent.enrollWithToken(oldService.url, join(old.dir, 'pki/kubelet-ca.crt'), token)
  expect(enrolled).toMatchObject({ exitCode: 0, outcome: 'rotated' })
  await oldService.stop()

  const service = await startEnrollment(today)
  const server = ['--server', service.url, '--ca-pin', service.pins[0]]
  expect(await oldAgent.renew(['--force', ...server])).toMatchObject({ exitCode: 0, outcome: 'rotated' })
  const before = await serial(node)
  expect([(await agent.renew(server)).exitCode, await serial(node)]).toEqual([0, before])
  expect(await agent.renew('--force')).toMatchObject({ exitCode: 0, outcome: 'rotated', serial: await serial(node) })
  expect(await serial(node)).not.toBe(before)
  expect([await dial(node, ca), (await today.ok('certs status node-1')).nodes[0].status]).toEqual(['ok', 'ok'])
  expect((await today.ok('token list')).tokens).toContainEqual(expect.objectContaining({ node: 'node-2' }))
})
