import type { KubeClient } from '../../kube/client.js'
import { askKubelet } from '../../kube/kubelet-health.js'
import { inParallel } from '../../rollout/limits.js'
import { MAY_INTERCEPT } from '../managed/outside.js'
import { LANES } from '../run.js'
import type { Audit } from './audit.js'
import type { Look } from './kubelets.js'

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
  const unseen = looks.filter(({ seen }) => !seen)
  const answers = await inParallel(unseen, LANES, async ({ name }) => {
    if (forbidden) return []
    const failure = await askKubelet(client, name, timeoutMs)
    forbidden ||= failure?.code === 'api-forbidden'
    return { name, failure }
  })
  for (const { name, failure } of answers.flat()) {
    if (!failure) audit.note('kubelets-via-api', 'advice', `${reached}. ${WAYS_IN}`, name)
    else if (failure.message.includes('x509')) audit.find(REJECTED, name, failure.message)
  }
}
