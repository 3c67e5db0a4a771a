// Checks kubelets with serverTLSBootstrap, their CSRs, and the signer or approver that handles those.

import type { Context } from '../../core/context/context.js'
import {
  isByCertlet,
  latestByNode,
  listServingRequests,
  type ServingRequest,
  whyDenied,
} from '../../core/managers/serving-requests.js'
import { leasesElsewhere, leasesIn, type SignerLease } from '../../core/managers/signer-leases.js'
import type { KubeClient } from '../../lib/kube/client.js'
import type { Audit } from './audit.js'
import type { Kubelet } from './kubelet-verdicts.js'
import { listApprovers } from './renewal.js'

const CHECK = 'signer'
const START = 'start it: certlet serve signer, or the Deployment of certlet manifests'

const PENDING = {
  code: 'csr-pending',
  message: 'requests for kubelet serving certificates wait for approval',
  fix: 'check the names in each with kubectl describe csr NAME, then: kubectl certificate approve NAME',
}
const DENIED = {
  code: 'csr-denied',
  message: 'requests for kubelet serving certificates were denied',
  fix: "if the names are the node's own, allow them: certlet node edit NAME --extra-sans, or the signer's --allow-cidr or --allow-dns-suffix",
}
const RIVAL = {
  code: 'rival-approver',
  message:
    "something besides certlet's signer decides serving CSRs, so its policy is bypassed and the cluster's CA may sign",
  fix: 'stop the other approver',
}
const NO_SIGNER = {
  code: 'signer-absent',
  message: 'kubelets have serverTLSBootstrap on, and no signer is running',
  fix: START,
}
const OTHER_CA = {
  code: 'signer-other-ca',
  message: 'the signer signs with another CA than this folder does',
  fix: "git pull, here and in the signer's folder; for a signer with a Secret: certlet pki push",
}
const MODE_DIFFERS = { code: 'mode-differs', message: 'kubelets do not get their certificates as their entries say' }

/** Returns the Nodes whose kubelets request their certificates, if certlet's signer is in use. */
export async function checkSigner(
  audit: Audit,
  client: KubeClient,
  kubelets: readonly Kubelet[],
  context: Context | undefined,
): Promise<Set<string>> {
  const read = await audit.attempt('csrs', 'pending serving CSRs', () => listServingRequests(client))
  const requests = read?.value ?? []
  const latest = latestByNode(requests)
  const requesting = kubelets.filter(({ name, served }) => (served ? served.requested : latest.has(name)))
  checkModes(audit, kubelets, new Set(requesting))

  const isRelevant =
    requesting.length > 0 || requests.length > 0 || kubelets.some(({ managedBy }) => managedBy === 'signer')
  const listLeases = () => leasesIn(client)
  // Without such kubelets, a user who may not list Leases has missed nothing.
  const here = isRelevant
    ? (await audit.attempt(CHECK, 'whether a signer runs', listLeases))?.value
    : await listLeases().catch(() => undefined)
  const elsewhere = context ? await leasesElsewhere(context) : []
  const leases = [...(here ?? []), ...(elsewhere ?? [])]
  const live = leases.filter((lease) => lease.live)
  const dependent = requesting.filter(
    ({ managedBy, served }) => managedBy === 'signer' || served?.signer === 'kubelet-ca',
  )
  const inUse = live.length > 0 || dependent.length > 0 || requests.some(isByCertlet)

  if (read) checkRequests(audit, requests, latest, inUse)
  for (const lease of live) checkLease(audit, lease, context)
  const approvers = isRelevant || inUse ? await listApprovers(client).catch(() => []) : []
  if (inUse) checkRivals(audit, requests, approvers)
  const needSigner = inUse || approvers.length === 0 ? requesting : []
  if (here && live.length === 0) {
    // The isolated overlay has its Lease in another cluster, so only an expired Lease or a pending CSR is proof.
    const absent = (leases.length > 0 && elsewhere !== undefined) || requests.some(({ state }) => state === 'pending')
    const unseen = 'kubelets have serverTLSBootstrap on, and no signer was seen. Unless one runs outside this cluster'
    for (const { name } of needSigner) {
      if (absent) audit.report(NO_SIGNER, name)
      else audit.note(CHECK, 'advice', `${unseen}, ${START}`, name)
    }
  }
  return new Set(inUse ? requesting.map(({ name }) => name) : [])
}

function checkModes(audit: Audit, kubelets: readonly Kubelet[], requesting: ReadonlySet<Kubelet>): void {
  const fix = 'certlet node edit NAME --managed-by signer, or --managed-by certlet'
  for (const kubelet of kubelets) {
    const { name, managedBy, served } = kubelet
    if (managedBy === 'signer' && served && !served.requested)
      audit.report({ ...MODE_DIFFERS, fix }, name, 'managed by signer, but it serves a certificate from its files')
    else if (managedBy && managedBy !== 'signer' && requesting.has(kubelet))
      audit.report(
        { ...MODE_DIFFERS, fix },
        name,
        `managed by ${managedBy}, but it asks Kubernetes for its certificate`,
      )
  }
}

function checkRequests(
  audit: Audit,
  requests: readonly ServingRequest[],
  latest: ReadonlyMap<string, ServingRequest>,
  hasSigner: boolean,
): void {
  const pending = requests.filter(({ state }) => state === 'pending')
  // Approved by hand, they would be signed by the cluster's CA.
  const problem = hasSigner ? { ...PENDING, fix: 'see that the signer runs, and read its log' } : PENDING
  for (const { name, user } of pending) audit.report(problem, name, user && `from ${user}`)
  if (pending.length === 0) audit.note('csrs', 'ok', 'no serving CSR is pending')
  const served = new Set([...latest.values()].filter(({ state }) => state === 'issued').map(({ user }) => user))
  for (const request of requests.filter(({ state }) => state === 'denied')) {
    const about = [request.name, `from ${request.user}: ${whyDenied(request)}`] as const
    if (served.has(request.user))
      audit.note('csrs', 'advice', 'serving CSRs were denied, and later ones signed', ...about)
    else audit.report(DENIED, ...about)
  }
}

function checkLease(audit: Audit, { name, ca, approveOnly }: SignerLease, context: Context | undefined): void {
  if (ca && context && ca !== context.cas.bundle[0].fingerprint)
    audit.report(OTHER_CA, name, `SHA-256 ${ca.slice(0, 16)}…`)
  else audit.note(CHECK, 'ok', approveOnly ? 'a signer is running, and only approves' : 'a signer is running', name)
}

function checkRivals(audit: Audit, requests: readonly ServingRequest[], deployments: readonly string[]): void {
  for (const name of deployments) audit.report(RIVAL, name)
  for (const request of requests) {
    if (request.state !== 'pending' && !isByCertlet(request))
      audit.report(RIVAL, request.name, `decided with the reason ${request.reason ?? '(none)'}`)
  }
}
