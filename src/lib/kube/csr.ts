// Kubernetes' CertificateSigningRequest objects.

import { setTimeout as sleep } from 'node:timers/promises'
import { formatDuration } from '../duration.js'
import { CertletError } from '../errors.js'
import { printable, shorten } from '../text.js'
import { type CallOptions, type KubeClient, retryIf } from './client.js'
import { hasStatus } from './failures.js'
import type { KubeObject } from './object.js'

export const CSR_GROUP = 'certificates.k8s.io'
export const CSRS = `/apis/${CSR_GROUP}/v1/certificatesigningrequests`
export const KUBELET_CLIENT_SIGNER = 'kubernetes.io/kube-apiserver-client-kubelet'
export const KUBELET_SERVING_SIGNER = 'kubernetes.io/kubelet-serving'

const METADATA_ONLY = 'application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1, application/json'
const MAX_CONFLICTS = 5
const FIRST_PAUSE_MS = 25
const MAX_PAUSE_MS = 1000

export interface Condition {
  type: string
  status: string
  reason?: string
  message?: string
}

/** The request and the certificate are PEM in base64. */
export interface Csr extends KubeObject {
  spec: {
    request: string
    signerName: string
    usages: string[]
    expirationSeconds?: number
    /** The API server writes these two, from the requester's login. */
    username?: string
    groups?: string[]
  }
  status?: { conditions?: Condition[]; certificate?: string }
}

export const csrPath = (name: string): string => `${CSRS}/${encodeURIComponent(name)}`
const pathOf = ({ metadata }: Csr): string => csrPath(metadata.name ?? '')

export function conditionOf(csr: Csr, ...types: ('Approved' | 'Denied' | 'Failed')[]): Condition | undefined {
  return csr.status?.conditions?.find(({ type }) => types.some((wanted) => wanted === type))
}

/** `spec.request` is PEM. */
export async function createCsr(client: KubeClient, name: string, spec: Csr['spec']): Promise<Csr> {
  const request = Buffer.from(spec.request).toString('base64')
  const type = { apiVersion: `${CSR_GROUP}/v1`, kind: 'CertificateSigningRequest' }
  return (await client.create(CSRS, { ...type, metadata: { name }, spec: { ...spec, request } })) as Csr
}

/** Fails with a 409 if the request has changed since it was read. */
export async function writeCertificate(client: KubeClient, csr: Csr, pem: string, options: CallOptions): Promise<Csr> {
  const status = { ...csr.status, certificate: Buffer.from(pem).toString('base64') }
  return (await client.update(`${pathOf(csr)}/status`, { ...csr, status }, options)) as Csr
}

/** Fails with a 409 if the request has changed since it was read. */
export async function writeDecision(
  client: KubeClient,
  csr: Csr,
  decision: { type: 'Approved' | 'Denied'; reason: string; message: string },
  options: CallOptions = {},
): Promise<void> {
  const conditions = [...(csr.status?.conditions ?? []), { status: 'True', ...decision }]
  // For speed, managedFields is left out (the API server keeps it), and the answer is metadata only.
  const metadata = { ...csr.metadata, managedFields: undefined }
  const decided = { ...csr, metadata, status: { ...csr.status, conditions } }
  await client.update(`${pathOf(csr)}/approval`, decided, { ...options, headers: { accept: METADATA_ONLY } })
}

/** Does nothing if somebody else has approved or denied the request meanwhile. */
export function approveCsr(client: KubeClient, csr: Csr, why: { reason: string; message: string }): Promise<void> {
  const isConflict = (error: unknown) => hasStatus(error, 409)
  return retryIf(isConflict, MAX_CONFLICTS, async (retry) => {
    const current = retry === 0 ? csr : await readAgain(client, csr)
    if (!conditionOf(current, 'Approved', 'Denied')) await writeDecision(client, current, { type: 'Approved', ...why })
  })
}

/** Polls until the request is signed, and returns the certificate in PEM. */
export async function awaitCertificate(client: KubeClient, csr: Csr, timeoutMs: number): Promise<string> {
  const deadline = Date.now() + timeoutMs
  for (let pause = FIRST_PAUSE_MS; ; pause = Math.min(2 * pause, MAX_PAUSE_MS)) {
    await sleep(pause)
    const current = await readAgain(client, csr)
    const ended = conditionOf(current, 'Denied', 'Failed')
    if (ended) {
      const reason = printable(shorten(ended.message || ended.reason || 'no reason is given'))
      const message = `Kubernetes marked the CSR ${csr.metadata.name} as ${ended.type}: ${reason}`
      throw new CertletError('csr-refused', message, "Look at the cluster's CSR approvers and signers.")
    }
    if (current.status?.certificate) return Buffer.from(current.status.certificate, 'base64').toString()
    if (Date.now() < deadline) continue
    throw new CertletError(
      'csr-unsigned',
      `nothing signed the approved CSR ${csr.metadata.name} within ${formatDuration(timeoutMs)}`,
      'Check that kube-controller-manager runs, and has --cluster-signing-cert-file and --cluster-signing-key-file.',
    )
  }
}

export async function deleteCsr(client: KubeClient, csr: Csr): Promise<void> {
  await client.delete(pathOf(csr), { uid: csr.metadata.uid })
}

/** Compares the UID: another request with the same name has not been checked. */
async function readAgain(client: KubeClient, csr: Csr): Promise<Csr> {
  const current = await client.find<Csr>(pathOf(csr))
  if (current && current.metadata.uid === csr.metadata.uid) return current
  const message = `the CSR ${csr.metadata.name} was deleted before it was signed`
  throw new CertletError('csr-deleted', message, 'Find what deletes CSRs in the audit log of the API server.')
}
