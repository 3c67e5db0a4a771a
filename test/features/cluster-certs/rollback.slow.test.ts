import { expect, test } from 'vitest'
import { kubeadmCluster } from '../../support/kubeadm.js'

const LEAVES = ['apiserver', 'etcd-peer', 'admin.conf', 'scheduler.conf']
const serialsOn = (node, names = LEAVES) => names.map((name) => node.leaf(name).serialNumber)

async function scene(size) {
  const cluster = await kubeadmCluster(size)
  const run = async (line) => {
    const { exitCode, stdout } = await cluster.certlet.run(`cluster ${line} ${cluster.named} --settle 0 --json`)
    return { exitCode, ...JSON.parse(stdout) }
  }
  return { ...cluster, run }
}

test("a rollback brings back a control plane's pairs and a worker's login, and a second one changes nothing", async () => {
  const { cp, worker, run } = await scene({ workers: 1 })
  await worker.reissue('kubelet.conf', { isEmbedded: true })
  const serials = () => [...serialsOn(cp), ...serialsOn(worker, ['kubelet.conf'])]
  const [before, login] = [serials(), cp.scheduler.login]
  expect(await run('rollback node-1')).toMatchObject({ exitCode: 1, nodes: [{ error: { code: 'no-previous-pair' } }] })
  await run('renew')
  const renewed = serials()
  expect(renewed.filter((serial) => before.includes(serial))).toEqual([])

  const planned = await run('rollback node-1 --dry-run')
  expect([planned.nodes[0].plan, serials()]).toEqual([expect.arrayContaining(['restart kube-scheduler']), renewed])
  for (const outcome of ['rolled-back', 'skipped']) {
    expect(await run('rollback node-*')).toMatchObject({ exitCode: 0, nodes: [{ outcome }, { outcome }] })
    expect([serials(), cp.scheduler.login, cp.apiServer.starts, worker.isReady()]).toEqual([before, login, 1, true])
  }
})

test('an expired certificate stays away, and an added name stays, while the rest goes back', async () => {
  const { cp, run } = await scene()
  await cp.reissue('etcd-healthcheck-client', { daysLeft: -1 })
  const staying = ['apiserver', 'etcd-healthcheck-client']
  const before = serialsOn(cp, ['etcd-peer'])
  await run('renew --add-san api.example.com')
  const renewed = serialsOn(cp, staying)
  const { exitCode, nodes } = await run('rollback node-1')
  expect([exitCode, nodes[0].outcome, serialsOn(cp, ['etcd-peer', ...staying])]).toEqual([
    1,
    'rolled-back',
    [...before, ...renewed],
  ])
  expect(nodes[0].error.message).toMatch(
    /apiserver \(.* lacks api\.example\.com\); etcd-healthcheck-client \(.*expired\)/,
  )
})

test('without the API, a rollback by role fails, since it may have missed nodes', async () => {
  const { cp, run } = await scene()
  await run('renew')
  await run('rollback node-1')
  await cp.apiServer.stop()
  expect(await run('rollback node-1')).toMatchObject({ exitCode: 0, nodes: [{ outcome: 'skipped' }] })
  expect(await run('rollback --role control-plane')).toMatchObject({ exitCode: 1, clusterError: expect.any(String) })
})
