// Checks what renews kubelet certificates: a timer or, with serverTLSBootstrap, the signer or approver of their CSRs.

import { existsSync } from 'node:fs'
import type { Context } from '../../core/context/context.js'
import { isManagedByCertlet, managerOf, usesSigner } from '../../core/folder/managers.js'
import type { NodeSpec } from '../../core/folder/model.js'
import {
  isByCertlet,
  latestByNode,
  listServingRequests,
  type ServingRequest,
  whyDenied,
} from '../../core/managers/serving-requests.js'
import { leasesElsewhere, leasesIn, type SignerLease } from '../../core/managers/signer-leases.js'
import { wasRequested } from '../../core/managers/signer-nodes.js'
import type { OwnCas } from '../../core/node/ca-files.js'
import type { KubeClient } from '../../lib/kube/client.js'
import { at, listAt, textAt } from '../../lib/kube/json.js'
import { type Audit, problemFor, START_SIGNER } from './audit.js'
import type { Kubelet } from './kubelet-verdicts.js'

const CHECK = 'signer'
const TIMER = '/etc/systemd/system/timers.target.wants/certlet-rotate.timer'
/** The names and images of known approvers of serving CSRs. */
const APPROVER = /csr-approver|serving-cert-approver|rubber-stamp|machine-approver/
const RENEWER = new RegExp(`certlet|${APPROVER.source}`)
const WORKLOAD_PATHS = { CronJob: '/apis/batch/v1/cronjobs', Deployment: '/apis/apps/v1/deployments' }

const isSignerNode = ({ spec }: Kubelet): boolean => spec !== undefined && usesSigner(spec)

/** Returns the kubelets that request their certificates, if certlet's signer is in use. */
export async function checkSigner(audit: Audit, kubelets: Kubelet[], context?: Context): Promise<Set<Kubelet>> {
  const { client } = audit
  const read = await audit.attempt('csrs', 'pending serving CSRs', listServingRequests(client))
  const requests = read ?? []
  const latest = latestByNode(requests)
  const isRequesting = ({ name, served }: Kubelet) => (served ? wasRequested(served.chain[0]) : latest.has(name))
  const requesting = kubelets.filter(isRequesting)
  for (const kubelet of kubelets) checkMode(audit, kubelet, isRequesting(kubelet))

  const isRelevant = requesting.length > 0 || requests.length > 0 || kubelets.some(isSignerNode)
  // Without such kubelets, a user who may not list Leases has missed nothing.
  const here = isRelevant
    ? await audit.attempt(CHECK, 'whether a signer runs', leasesIn(client))
    : await leasesIn(client).catch(() => undefined)
  const elsewhere = context ? await leasesElsewhere(context) : []
  const leases = [...(here ?? []), ...(elsewhere ?? [])]
  const live = leases.filter((lease) => lease.live)
  const isNeeded = requesting.some((kubelet) => isSignerNode(kubelet) || kubelet.signer === 'kubelet-ca')
  const inUse = live.length > 0 || isNeeded || requests.some(isByCertlet)

  if (read) checkRequests(audit, requests, inUse)
  for (const lease of live) checkLease(audit, lease, context?.cas)
  const approvers = isRelevant || inUse ? await listWorkloads(client, 'Deployment', APPROVER) : []
  if (inUse) checkRivals(audit, requests, approvers)
  if (here && live.length === 0 && (inUse || approvers.length === 0)) {
    // The isolated overlay has its Lease in another cluster, so only an expired Lease or a pending CSR is proof.
    const absent = (leases.length > 0 && elsewhere !== undefined) || requests.some(({ state }) => state === 'pending')
    const unseen = 'kubelets have serverTLSBootstrap on, and no signer was seen. Unless one runs outside this cluster'
    for (const { name } of requesting) {
      if (absent) audit.report('signer-absent', name)
      else audit.note(CHECK, 'advice', `${unseen}, ${START_SIGNER}`, name)
    }
  }
  return new Set(inUse ? requesting : [])
}

function checkMode(audit: Audit, { name, spec, served }: Kubelet, isRequesting: boolean): void {
  if (spec && usesSigner(spec) && served && !isRequesting)
    audit.report('mode-differs', name, 'managed by signer, but it serves a certificate from its files')
  if (spec && !usesSigner(spec) && isRequesting)
    audit.report('mode-differs', name, `managed by ${managerOf(spec)}, but it asks Kubernetes for its certificate`)
}

function checkRequests(audit: Audit, requests: readonly ServingRequest[], hasSigner: boolean): void {
  const pending = requests.filter(({ state }) => state === 'pending')
  // Approved by hand, they would be signed by the cluster's CA.
  const problem = problemFor('csr-pending', hasSigner ? 'check that the signer runs, and read its log' : undefined)
  for (const { name, user } of pending) audit.report(problem, name, user && `from ${user}`)
  if (pending.length === 0) audit.note('csrs', 'ok', 'no serving CSR is pending')
  const latest = [...latestByNode(requests).values()]
  const served = new Set(latest.filter(({ state }) => state === 'issued').map(({ user }) => user))
  for (const request of requests.filter(({ state }) => state === 'denied')) {
    const about = [request.name, `from ${request.user}: ${whyDenied(request)}`] as const
    if (served.has(request.user))
      audit.note('csrs', 'advice', 'serving CSRs were denied, and later ones signed', ...about)
    else audit.report('csr-denied', ...about)
  }
}

function checkLease(audit: Audit, { name, ca, approveOnly }: SignerLease, cas: OwnCas | undefined): void {
  if (ca && cas && ca !== cas.bundle[0].fingerprint)
    audit.report('signer-other-ca', name, `SHA-256 ${ca.slice(0, 16)}…`)
  else audit.note(CHECK, 'ok', approveOnly ? 'a signer is running, and only approves' : 'a signer is running', name)
}

function checkRivals(audit: Audit, requests: readonly ServingRequest[], deployments: readonly string[]): void {
  for (const name of deployments) audit.report('rival-approver', name)
  for (const request of requests) {
    if (request.state !== 'pending' && !isByCertlet(request))
      audit.report('rival-approver', request.name, `decided with the reason ${request.reason ?? '(none)'}`)
  }
}

/** Never a finding: a CI job or another machine's timer cannot be seen from here. */
export async function checkRenewal(audit: Audit, recorded: readonly NodeSpec[]): Promise<void> {
  if (recorded.length > 0 && !recorded.some(isManagedByCertlet)) {
    return audit.note('renewal', 'ok', 'every node of the folder is set to renew its own certificate')
  }
  const workloads = await Promise.all([
    listWorkloads(audit.client, 'CronJob', RENEWER),
    listWorkloads(audit.client, 'Deployment', RENEWER),
  ])
  const found = [...workloads.flat(), ...(existsSync(TIMER) ? ['certlet-rotate.timer on this machine'] : [])]
  for (const name of found)
    audit.note('renewal', 'ok', 'a timer or workload appears to renew kubelet certificates', name)
  if (found.length > 0) return
  const advice = 'unless something else does, run certlet certs rotate --if-needed daily (docs/fleets.md)'
  audit.note('renewal', 'advice', `nothing was found that renews kubelet certificates: ${advice}`)
}

/** The active workloads whose name or image matches. None, if they cannot be listed. */
function listWorkloads(client: KubeClient, kind: 'CronJob' | 'Deployment', pattern: RegExp): Promise<string[]> {
  const describe = (item: unknown): string | undefined => {
    if (at(item, 'spec', 'suspend') === true || at(item, 'spec', 'replicas') === 0) return undefined
    const name = textAt(item, 'metadata', 'name')
    const owner = kind === 'CronJob' ? at(item, 'spec', 'jobTemplate') : item
    const images = listAt(owner, 'spec', 'template', 'spec', 'containers').map((each) => textAt(each, 'image'))
    if (!pattern.test([name, ...images].join(' '))) return undefined
    return `${kind} ${textAt(item, 'metadata', 'namespace')}/${name}`
  }
  return client.list(WORKLOAD_PATHS[kind], describe).catch(() => [])
}
