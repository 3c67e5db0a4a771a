import { SECOND } from '../duration.js'
import { asCertletError, type CertletError } from '../errors.js'
import type { KubeClient } from './client.js'
import { ApiError } from './failures.js'
import { nodePath } from './nodes.js'

const ANSWER_MS = 4 * SECOND

/** Calls a kubelet's /healthz through the API server. Returns the failure, or undefined if the kubelet answered. */
export async function checkKubeletHealth(client: KubeClient, node: string, timeoutMs: number) {
  const failure: CertletError | undefined = await client
    .get(`${nodePath(node)}/proxy/healthz`, { timeoutMs: Math.min(timeoutMs, ANSWER_MS) })
    .then(() => undefined, asCertletError)
  // A kubelet's "ok" is not JSON, so its success arrives as an error without an HTTP status.
  return failure?.code === 'api-failed' && !(failure instanceof ApiError) ? undefined : failure
}

/** Whether a health check failed because the API server rejects the kubelet's certificate. */
export function isCertificateRejected(failure: CertletError): boolean {
  return failure instanceof ApiError && failure.message.includes('x509')
}
