// Checks the signer, or other approver, of kubelets that have serverTLSBootstrap on.

import type { Context } from '../../core/context/context.js'
import { managerOf, usesSigner } from '../../core/folder/managers.js'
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
import { type Audit, problemFor, START_SIGNER } from './audit.js'
import type { Kubelet } from './kubelet-verdicts.js'
import { APPROVER, listWorkloads } from './workloads.js'

const CHECK = 'signer'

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
