import { MAY_INTERCEPT } from '../../core/context/direct-probe.js'
import { CONCURRENCY } from '../../core/context/node-connections.js'
import { inParallel } from '../../core/rollout/limits.js'
import { loginCircuitBreaker } from '../../core/rollout/login-circuit-breaker.js'
import type { KubeClient } from '../../lib/kube/client.js'
import { checkKubeletHealth, isCertificateRejected } from '../../lib/kube/kubelet-health.js'
import type { Audit } from './audit.js'
import type { KubeletHandshake } from './kubelet-probe.js'

const WAYS_IN =
  'To see their certificates from behind a proxy: --kubelet-proxy, or --ssh-proxy for those with a login in the cluster folder'

const REJECTED = {
  code: 'kubelet-rejected',
  message: 'the API server rejects the certificates of kubelets that this machine cannot reach',
  fix: 'in the cluster folder: certlet certs status',
}

/** For the kubelets that this machine did not see for itself: says so, and what the API server makes of them. */
export async function checkUnreachedKubelets(
  audit: Audit,
  client: KubeClient,
  handshakes: readonly KubeletHandshake[],
  timeoutMs: number,
) {
  for (const { name, served: seen } of handshakes)
    if (seen?.route === 'proxy') audit.note('kubelet-proxy', 'advice', MAY_INTERCEPT, name)
  const verifies =
    audit.notes.some(({ check, status }) => check === 'api-server' && status === 'ok') &&
    !audit.findings.some(({ code }) => code === 'api-server-insecure')
  const reached = `kubelets that this machine cannot reach answer the API server${verifies ? ', which verifies them' : ''}`
  // An API server that reaches no kubelet either would cost a wait for each.
  const asking = loginCircuitBreaker()
  const unseen = handshakes.filter(({ served: seen }) => !seen)
  const answers = await inParallel(unseen, CONCURRENCY, ({ name }) =>
    asking(async () => {
      const failure = await checkKubeletHealth(client, name, timeoutMs)
      if (failure && !isCertificateRejected(failure)) throw failure
      return { name, failure }
    }).catch(() => []),
  )
  for (const { name, failure } of answers.flat()) {
    if (!failure) audit.note('kubelets-via-api', 'advice', `${reached}. ${WAYS_IN}`, name)
    else audit.report(REJECTED, name, failure.message)
  }
}
