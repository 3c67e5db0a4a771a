// Checks what renews certificates: the renewer, a timer or a workload. signer.ts checks the signer.
import { existsSync, readdirSync, readFileSync } from 'node:fs'
import { isManagedByCertlet } from '../../core/folder/managers.js'
import type { NodeSpec } from '../../core/folder/model.js'
import { tryOr } from '../../lib/errors.js'
import { KUBEADM_CONFIG } from '../../lib/kube/cluster-configuration.js'
import { type ClusterStatus, isAllOk } from '../cluster-certs/index.js'
import { RENEWER_LEASE, type RenewerLease, renewerLeasesIn } from '../renewer/index.js'
import { newNodesAskSigner } from '../trust/index.js'
import type { Audit } from './audit.js'
import { APPROVER, listWorkloads } from './workloads.js'

const CHECK = 'cluster-renewal'
const UNITS = '/etc/systemd/system'
const TIMER = `${UNITS}/timers.target.wants/certlet-rotate.timer`
const RENEWS_KUBELETS = new RegExp(`certlet(?!-renewer)|${APPROVER.source}`)
const RENEWS_CLUSTER = /\bcertlet\b.*\bcluster renew\b|\bkubeadm certs renew\b/
/** One or two are usual, as when an operator's run holds the lock. */
const MAX_FAILURES = 3

/** Never a finding: a CI job or another machine's timer cannot be seen from here. */
export async function checkKubeletRenewal(audit: Audit, recorded: readonly NodeSpec[]): Promise<void> {
  if (recorded.length > 0 && !recorded.some(isManagedByCertlet)) {
    return audit.note('renewal', 'ok', 'every node of the folder is set to renew its own certificate')
  }
  const workloads = await Promise.all([
    listWorkloads(audit.client, 'CronJob', RENEWS_KUBELETS),
    listWorkloads(audit.client, 'Deployment', RENEWS_KUBELETS),
  ])
  const found = [...workloads.flat(), ...(existsSync(TIMER) ? ['certlet-rotate.timer on this machine'] : [])]
  for (const name of found)
    audit.note('renewal', 'ok', 'a timer or workload appears to renew kubelet certificates', name)
  if (found.length > 0) return
  const advice = 'unless something else does, run certlet certs rotate --if-needed daily (docs/monitoring.md)'
  audit.note('renewal', 'advice', `nothing was found that renews kubelet certificates: ${advice}`)
}

/** For kubeadm's certificates. `status` is of the whole cluster, and is later than what the renewer has read. */
export async function checkClusterRenewal(audit: Audit, status: ClusterStatus | undefined): Promise<void> {
  const { client } = audit
  const reading = renewerLeasesIn(client)
  const [seen, deployments] = await Promise.all([
    reading.catch(() => undefined),
    listWorkloads(client, 'Deployment', new RegExp(`^${RENEWER_LEASE} `)),
  ])
  // Where no renewer is installed, a user who may not list Leases has missed nothing.
  if (deployments.length === 0 && !seen?.length) return checkTimers(audit)
  const leases = await audit.attempt(CHECK, 'whether the renewer runs', reading)
  if (!leases) return
  const isMended = status !== undefined && isAllOk(status)
  for (const lease of leases.filter(({ live }) => live))
    checkRenewer(audit, isMended ? { ...lease, overdue: undefined } : lease)
  for (const name of findStopped(deployments, leases)) audit.report('renewer-stopped', name)
  if (deployments.length > 0 && (await newNodesAskSigner(client).catch(() => undefined)) === false)
    audit.report('new-nodes-self-sign')
}

/** Any user with a namespace can make a Lease, so only the one in a Deployment's own namespace speaks for it. */
function findStopped(deployments: readonly string[], leases: readonly RenewerLease[]): string[] {
  const running = leases.filter(({ live }) => live).map(({ name }) => `Deployment ${name}`)
  if (deployments.length > 0) return deployments.filter((name) => !running.includes(name))
  return running.length > 0 ? [] : leases.map(({ name }) => `Lease ${name}`)
}

function checkRenewer(audit: Audit, { name, lastRun, failures, error, overdue, paused }: RenewerLease): void {
  const isFailing = failures >= MAX_FAILURES
  if (isFailing) audit.report('renewer-failing', name, `${failures} times in a row; ${error}`)
  if (overdue) audit.report('renewer-needs-operator', name, overdue)
  if (isFailing || overdue) return
  if (paused)
    audit.note(CHECK, 'advice', 'the renewer paused for a CA rotation', name, `last seen at the stage ${paused}`)
  else if (error) audit.note(CHECK, 'advice', "the renewer's last run failed, and it will try again", name, error)
  else audit.note(CHECK, 'ok', 'the renewer is running', name, lastRun && `last run at ${lastRun}`)
}

/** Advice, for the same reason as with kubelets. A certificate that comes due is a finding of its own. */
async function checkTimers(audit: Audit): Promise<void> {
  const [kubeadm, jobs] = await Promise.all([
    audit.client.find(KUBEADM_CONFIG).catch(() => undefined),
    listWorkloads(audit.client, 'CronJob', RENEWS_CLUSTER, { withCommands: true }),
  ])
  if (!kubeadm) return
  const found = [...jobs, ...localTimers().map((name) => `${name} on this machine`)]
  for (const name of found) audit.note(CHECK, 'ok', "a timer appears to renew kubeadm's certificates", name)
  if (found.length > 0) return
  const advice = 'unless something else does, run certlet setup, or certlet cluster renew --if-needed daily'
  audit.note(CHECK, 'advice', `nothing was found that renews kubeadm's certificates: ${advice}`)
}

/** The enabled timers whose services renew kubeadm's certificates. */
export function localTimers(units = UNITS): string[] {
  const renews = (timer: string): boolean => {
    const service = tryOr('', () => readFileSync(`${units}/${timer.replace(/\.timer$/, '.service')}`, 'utf8'))
    return service.split('\n').some((line) => /^\s*ExecStart\w*\s*=/.test(line) && RENEWS_CLUSTER.test(line))
  }
  return tryOr([], () => readdirSync(`${units}/timers.target.wants`)).filter(renews)
}
