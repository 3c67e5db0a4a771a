// The clients that must not notice a change of CA.
import { readFileSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import { execa } from 'execa'
import { expect } from 'vitest'
import { eventually, type Host } from '../hosts.js'
import { apply, kubectl, podLog } from '../kubernetes.js'
import { adminLogin, whileWriting } from '../writer.js'
import { adoptAdminConf } from './copies.js'

const ACCOUNT = 'old-client'

/** The CA as it is now, and a token, which unlike a client certificate outlasts the CA. */
export async function tokenLogin() {
  await kubectl('create', 'serviceaccount', ACCOUNT)
  await kubectl('create', 'role', ACCOUNT, '--verb=list,create,patch', '--resource=configmaps')
  await kubectl('create', 'rolebinding', ACCOUNT, `--role=${ACCOUNT}`, `--serviceaccount=default:${ACCOUNT}`)
  return { ca: adminLogin().ca, token: await kubectl('create', 'token', ACCOUNT, '--duration=2h') }
}

async function startClientPod(name: string, node: Host): Promise<void> {
  await execa(fileURLToPath(new URL('../image', import.meta.url)), ['node', node.name])
  const script = readFileSync(new URL('pod-client.js', import.meta.url), 'utf8')
  const command = ['node', '--input-type=module', '--eval', script]
  const containers = [{ name, image: 'lab.invalid/node:latest', imagePullPolicy: 'Never', command }]
  const spec = { nodeName: node.name, serviceAccountName: ACCOUNT, restartPolicy: 'Never', containers }
  await apply({ apiVersion: 'v1', kind: 'Pod', metadata: { name }, spec })
  await podLog(name)
}

/** Starts a pod that uses its service account. It and a writer outside the cluster know only the present CA. */
export async function startOldClients(plane: Host, worker: Host) {
  const [pod, login] = ['from-before', await tokenLogin()]
  await startClientPod(pod, worker)
  const podRequests = async () => (await podLog(pod)).split('\n')
  return {
    pod,
    /** Neither has a failed request while `action` runs. */
    async undisturbedBy<T>(action: () => Promise<T>): Promise<T> {
      const earlier = (await podRequests()).length
      const actAndLinger = () => action().finally(() => sleep(2000))
      const { result, writes, failures } = await whileWriting([plane.address], actAndLinger, { login })
      await adoptAdminConf(plane)
      const ended = (await podRequests()).length
      await eventually(async () => (await podRequests()).length > ended, 'the pod to make another request')
      const requests = (await podRequests()).slice(earlier)
      console.log(`The writer made ${writes} requests, and the pod ${requests.length}.`)
      expect({ writer: failures, pod: requests.filter((line) => line !== 'ok') }).toEqual({ writer: [], pod: [] })
      return result
    },
  }
}

export type OldClients = Awaited<ReturnType<typeof startOldClients>>

// A member's /health makes a read that needs the quorum. curl retries during an election, but not if the member is down.
const isHealthy = (plane: Host) =>
  plane.sh('curl -fsS -m 5 --retry 2 http://127.0.0.1:2381/health').then(Boolean, () => false)

/** While `action` runs, a client that fails over has no failed write, and a majority of etcd stays healthy. */
export async function keepingQuorum<T>(planes: Host[], login, action: () => Promise<T>): Promise<T> {
  const healthyCounts: number[] = []
  let isRunning = true
  const watch = async () => {
    while (isRunning) {
      const [answers] = await Promise.all([Promise.all(planes.map(isHealthy)), sleep(500)])
      healthyCounts.push(answers.filter(Boolean).length)
    }
  }
  const addresses = planes.map(({ address }) => address)
  const writing = whileWriting(addresses, action, { login, failsOver: true }).finally(() => (isRunning = false))
  const [{ result, writes, failures }] = await Promise.all([writing, watch()])
  const fewest = Math.min(...healthyCounts)
  console.log(
    `The writer made ${writes} requests. In ${healthyCounts.length} samples, ${fewest} or more members were healthy.`,
  )
  expect(failures).toEqual([])
  expect(fewest).toBeGreaterThan(planes.length / 2)
  return result
}
