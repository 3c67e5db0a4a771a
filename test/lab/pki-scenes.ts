// What the tiers with one control plane and with three both do.
import { readdirSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import { execa } from 'execa'
import { afterEach, expect, onTestFinished } from 'vitest'
import { cli } from '../support/cli.js'
import { eventually, type Host } from './hosts.js'
import { kubectl, kubeletLogs, restartKubelet } from './kubernetes.js'
import {
  certSans,
  expectNewPodToRun,
  expectNodesBack,
  expectRenewed,
  expectSoundAndServed,
  expectWorking,
  leavesOf,
  pidsOf,
  serverPids,
} from './pki.js'
import { cutLink, holdAt, type Step, seededCall } from './steps.js'
import { whileWriting } from './writer.js'

/** It has no folder and no kubeconfig, and every flag has its default. */
export const certlet = cli({ env: { CERTLET_SETTLE: undefined } })

export const through = (...nodes: Host[]) => nodes.map(({ name }) => `--control-plane ${name}`).join(' ')

export const expire = (nodes: Host[], ...flags: string[]) =>
  execa('expire', [...flags, ...nodes.map(({ name }) => name)])

export function printLogsOnFailure(nodes: Host[]): void {
  afterEach(async ({ task }) => {
    if (task.result?.state === 'fail') console.error(await kubeletLogs(nodes))
  })
}

/** A kubelet waits longer each time a container ends within ten minutes, until it restarts itself. */
export async function clearBackOff(node: Host): Promise<void> {
  await restartKubelet(node)
  await expectWorking(node)
}

/** What `cluster status` does not call ok, as "NODE NAME STATUS". */
export async function complaints(node: Host): Promise<string[]> {
  const { certificates } = await certlet.json(`cluster status ${through(node)}`)
  const found = certificates.filter(({ status }) => status !== 'ok')
  return found.map(({ node, name, status }) => `${node} ${name} ${status}`)
}

/** Runs a command while a client writes to every API server. None of its requests fails, and no server restarts. */
export async function withoutOutage(planes: Host[], line: string) {
  const before = await serverPids(planes)
  const { result, writes, failures } = await whileWriting(
    planes.map(({ address }) => address),
    async () => {
      const report = await certlet.ok(line)
      await sleep(2000)
      return report
    },
  )
  expect(failures).toEqual([])
  expect(writes).toBeGreaterThan(planes.length)
  expect(await serverPids(planes)).toEqual(before)
  return result
}

export async function renewsWithoutOutage(planes: Host[], worker: Host): Promise<void> {
  const before = await Promise.all(planes.map(leavesOf))
  const clients = () => Promise.all(planes.map((node) => pidsOf(node, 'kube-sched|kube-contr')))
  const kubelets = () => Promise.all([...planes, worker].map((node) => pidsOf(node, 'kubelet')))
  const [oldClients, oldKubelets] = [(await clients()).join('\n').split('\n'), await kubelets()]

  await withoutOutage(planes, `cluster renew --control-plane ops@${planes[0].name}`)
  for (const [index, node] of planes.entries()) await expectRenewed(node, before[index])
  const newClients = (await clients()).join('\n').split('\n')
  expect(newClients.filter((process) => !oldClients.includes(process))).toHaveLength(2 * planes.length)
  expect(await kubelets()).toEqual(oldKubelets)
  expect(await kubectl('get', '--raw', `/api/v1/nodes/${worker.name}/proxy/healthz`)).toBe('ok')
  expect(await complaints(planes[0])).toEqual([])
}

export async function changesNamesWithoutOutage(planes: Host[]): Promise<void> {
  const names = () =>
    Promise.all(planes.map(async (node) => (await expectSoundAndServed(node)).apiserver.profile.names))
  const ask = (node: Host) =>
    kubectl(`--server=https://${node.address}:6443`, '--tls-server-name=api.example.com', 'get', '--raw', '/livez')
  const renew = `cluster renew ${through(planes[0])} --if-needed`
  const before = await names()

  await withoutOutage(planes, `${renew} --add-san api.example.com --add-san 192.0.2.7`)
  expect(await names()).toEqual(before.map((old) => [...old, 'DNS:api.example.com', 'IP Address:192.0.2.7'].sort()))
  expect((await certSans()).sort()).toEqual(['192.0.2.7', 'api.example.com'])
  for (const node of planes) expect(await ask(node)).toBe('ok')

  await withoutOutage(planes, `${renew} --remove-san api.example.com`)
  expect(await names()).toEqual(before.map((old) => [...old, 'IP Address:192.0.2.7'].sort()))
  expect(await certSans()).toEqual(['192.0.2.7'])
  for (const node of planes) await expect(ask(node)).rejects.toThrow(/not api\.example\.com/)
}

/** The cluster has expired. One command, given the control planes alone, brings all of it back. */
export async function recovers(planes: Host[], worker: Host, pod: string): Promise<void> {
  const logins = planes.map(({ name }) => `--control-plane ops@${name}`).join(' ')
  const started = new Date()
  await certlet.ok(`cluster renew ${logins}`)
  await expectNodesBack([...planes, worker], started)
  await expectNewPodToRun(pod, worker)
  for (const node of planes) await expectSoundAndServed(node)
  expect(await complaints(planes[0])).toEqual([])
  expect(readdirSync(certlet.dir)).toEqual([])
}

/** A renewal of `node` is struck at a step. It goes on working by itself, and a second run finishes the job. */
export async function survives(fault: 'certlet' | 'link', node: Host, step: Step): Promise<void> {
  const line = `cluster renew ${node.name} ${through(node)}`
  await clearBackOff(node)
  const [before, servers] = [await leavesOf(node), await serverPids([node])]
  const hold = await holdAt(node, seededCall(step, fault))
  onTestFinished(hold.release)
  const running = certlet.start(line)
  await hold.reachedBy(running)

  const mendLink = fault === 'link' ? await cutLink(node) : undefined
  if (fault === 'certlet') running.kill('SIGKILL')
  await hold.release()
  expect((await running).failed).toBe(true)
  await mendLink?.()
  const scripts = () => node.sh("pgrep --ns $$ --nslist net -fx 'sh -s' || [ $? = 1 ]")
  await eventually(async () => (await scripts()) === '', "the node's scripts to end", 180_000)
  await expectWorking(node)
  await expectSoundAndServed(node)

  await certlet.ok(line)
  await expectRenewed(node, before)
  await expectWorking(node)
  expect(await serverPids([node])).toEqual(servers)
  expect(await node.sh("find /etc/kubernetes -name '*.certlet-*' -o -name 'new-*'")).toBe('')
}
