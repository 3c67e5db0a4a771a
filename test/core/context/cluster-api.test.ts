import { readFileSync, statSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { afterEach, expect, onTestFinished, test, vi } from 'vitest'
import { openClusterApi, pinCluster } from '../../../src/core/context/cluster-api.js'
import { ClusterView } from '../../../src/core/context/cluster-view.js'
import { readClusterRecord } from '../../../src/core/folder/cluster-record.js'
import { failure, nodeObject, startApiServer } from '../../support/api-server.js'
import { scratch } from '../../support/cli.js'

const timeoutMs = 60_000
afterEach(() => vi.unstubAllEnvs())

async function tryConnect(folder, kube) {
  const view = new ClusterView(folder, undefined, { kube })
  await view.tryConnect()
  return view.api ?? view.error
}

async function viewOf(api, folder = { dir: scratch() }) {
  const view = await openClusterApi(folder, { kubeconfig: api.kubeconfig(), timeoutMs })
  view.client.close()
  return view
}

async function pinnedTo(api) {
  const folder = { dir: scratch() }
  await pinCluster(folder, await viewOf(api, folder))
  return { ...folder, record: join(folder.dir, 'state/cluster.json') }
}

test('a Node whose name no certificate can hold does not hide the others', async () => {
  const { nodes, misnamed } = await viewOf(await startApiServer({ nodes: [nodeObject('42'), nodeObject('w1')] }))
  expect([[...nodes.keys()], misnamed]).toEqual([['w1'], ['42']])
})

test('Service ranges come from ServiceCIDRs, else the record, else the kubernetes Service, else nowhere', async () => {
  const api = await startApiServer({ clusterIPs: ['10.96.0.1', 'fd00::1'] })
  const folder = await pinnedTo(api)
  api.serviceCidrs = undefined
  expect((await viewOf(api, folder)).serviceRanges).toEqual(['10.96.0.0/16'])
  expect((await viewOf(api)).serviceRanges).toEqual(['10.96.0.1/32', 'fd00::1/128'])
  api.intercept = ({ path }) => (path.includes('service') ? failure(403) : undefined)
  expect((await viewOf(api)).serviceRanges).toEqual([])
})

test('the pin is written once, and holds even against a view that was taken before it', async () => {
  const [api, other] = [await startApiServer(), await startApiServer()]
  const folder = await pinnedTo(api)
  const record = { version: 1, uid: api.uid, apiEndpoint: '127.0.0.1', serviceRanges: ['10.96.0.0/16'] }
  expect(JSON.parse(readFileSync(folder.record, 'utf8'))).toEqual(record)
  const { ino } = statSync(folder.record)
  await pinCluster(folder, await viewOf(api, folder))
  await expect(viewOf(other, folder)).rejects.toMatchObject({ code: 'other-cluster', exitCode: 2 })
  await expect(pinCluster(folder, await viewOf(other))).rejects.toMatchObject({ code: 'other-cluster' })
  expect(statSync(folder.record).ino).toBe(ino)
})

test.each([
  ['{"version": 2}', /version 2 is newer/],
  ['{"version": 1}', /is damaged/],
  ['', /is damaged/],
  ['<<<<<<< ours\n', /merge conflict/],
])('the record %j is refused', async (text, cause) => {
  const { dir, record } = await pinnedTo(await startApiServer())
  writeFileSync(record, text)
  expect(() => readClusterRecord(dir)).toThrow(cause)
})

test.each([
  ['forbids', failure(403, 'no'), /cannot get namespaces\/kube-system .*: no/],
  ['never answers', 'hang', /no answer within 4s/],
])('a job goes on without an API that %s, and learns why', async (_, reply, cause) => {
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] })
  onTestFinished(() => void vi.useRealTimers())
  const intercept = () => {
    if (reply === 'hang') vi.advanceTimersByTime(timeoutMs)
    return reply
  }
  const api = await startApiServer({ intercept })
  const answer = await tryConnect({ dir: scratch() }, { kubeconfig: api.kubeconfig(), timeoutMs })
  expect(answer.message).toMatch(cause)
})

test('no kubeconfig is no news, and a bad one stops the job only if a flag named it', async () => {
  const folder = await pinnedTo(await startApiServer())
  const kubeconfig = join(scratch(), 'config')
  vi.stubEnv('KUBECONFIG', kubeconfig)
  expect(await tryConnect(folder, { timeoutMs })).toBeUndefined()
  writeFileSync(kubeconfig, '[')
  expect((await tryConnect(folder, { timeoutMs })).message).toMatch(/bad YAML/)
  await expect(tryConnect(folder, { kubeconfig, timeoutMs })).rejects.toMatchObject({ exitCode: 2 })
})
