import { SECOND } from '../../duration.js'
import { codeOf, messageOf } from '../../errors.js'
import type { KubeClient } from '../../kube/client.js'
import { ApiError } from '../../kube/failures.js'
import { nodePath } from '../../kube/nodes.js'
import { inParallel } from '../../rollout/limits.js'
import { MAY_INTERCEPT } from '../managed/outside.js'
import { LANES } from '../run.js'
import type { Audit } from './audit.js'
import type { Look } from './kubelets.js'

const ANSWER_MS = 4 * SECOND
const WAYS_IN = 'To see their certificates from behind a proxy: --kubelet-proxy, or --ssh-proxy in a cluster folder'

const REJECTED = {
  code: 'kubelet-rejected',
  message: 'the API server rejects the certificates of kubelets that this machine cannot reach',
  fix: 'in the cluster folder: certlet certs status',
}

/** For the kubelets that this machine did not see for itself: says so, and what the API server makes of them. */
export async function noteSecondHand(audit: Audit, client: KubeClient, looks: readonly Look[], timeoutMs: number) {
  for (const { name, seen } of looks)
    if (seen?.route === 'proxy') audit.note('kubelet-proxy', 'advice', MAY_INTERCEPT, name)
  const verifies =
    audit.notes.some(({ check, status }) => check === 'api-server' && status === 'ok') &&
    !audit.findings.some(({ code }) => code === 'api-server-insecure')
  const reached = `kubelets that this machine cannot reach answer the API server${verifies ? ', which verifies them' : ''}`
  let forbidden = false
  const ask = async ({ name }: Look): Promise<unknown> => {
    if (forbidden) return 'unasked'
    const request = { timeoutMs: Math.min(timeoutMs, ANSWER_MS) }
    return client.get(`${nodePath(name)}/proxy/healthz`, request).then(
      () => undefined,
      (error: unknown) => {
        forbidden ||= codeOf(error) === 'api-forbidden'
        // A kubelet's "ok" is no JSON, so its success arrives as an error without an HTTP status.
        return codeOf(error) === 'api-failed' && !(error instanceof ApiError) ? undefined : error
      },
    )
  }
  const unseen = looks.filter(({ seen }) => !seen)
  const failures = await inParallel(unseen, LANES, ask)
  for (const [index, { name }] of unseen.entries()) {
    const failure = failures[index]
    if (failure === undefined) audit.note('kubelets-via-api', 'advice', `${reached}. ${WAYS_IN}`, name)
    else if (failure instanceof ApiError && failure.message.includes('x509'))
      audit.find(REJECTED, name, messageOf(failure))
  }
}
