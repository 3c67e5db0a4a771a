import { SECOND } from '../duration.js'
import { asCertletError, type CertletError } from '../errors.js'
import type { KubeClient } from './client.js'
import { ApiError } from './failures.js'
import { nodePath } from './nodes.js'

const ANSWER_MS = 4 * SECOND

/** Has the API server ask a kubelet whether it is well. Undefined if that answered, and else why not. */
export async function checkKubeletHealth(client: KubeClient, node: string, timeoutMs: number) {
  const failure: CertletError | undefined = await client
    .get(`${nodePath(node)}/proxy/healthz`, { timeoutMs: Math.min(timeoutMs, ANSWER_MS) })
    .then(() => undefined, asCertletError)
  // A kubelet's "ok" is no JSON, so its success arrives as an error without an HTTP status.
  return failure?.code === 'api-failed' && !(failure instanceof ApiError) ? undefined : failure
}

/** Whether what `askKubelet` gave is the API server's refusal of the kubelet's certificate. */
export function isCertificateRejected(failure: CertletError): boolean {
  return failure instanceof ApiError && failure.message.includes('x509')
}
