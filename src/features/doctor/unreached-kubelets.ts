import { MAY_INTERCEPT } from '../../core/context/direct-probe.js'
import { CONCURRENCY } from '../../core/context/node-connections.js'
import { inParallel } from '../../core/rollout/limits.js'
import { loginCircuitBreaker } from '../../core/rollout/login-circuit-breaker.js'
import type { KubeClient } from '../../lib/kube/client.js'
import { checkKubeletHealth, isCertificateRejected } from '../../lib/kube/kubelet-health.js'
import type { Audit } from './audit.js'
import type { KubeletHandshake } from './kubelet-probe.js'

const PROXY_HINT =
  'To see their certificates from behind a proxy: --kubelet-proxy, or --ssh-proxy for those with a login in the cluster folder'

const REJECTED = {
  code: 'kubelet-rejected',
  message: 'the API server rejects the certificates of kubelets that this machine cannot reach',
  fix: 'in the cluster folder: certlet certs status',
}

/** Notes the kubelets that were seen only through a proxy, and asks the API server about those not seen at all. */
export async function checkUnreachedKubelets(
  audit: Audit,
  client: KubeClient,
  handshakes: readonly KubeletHandshake[],
  timeoutMs: number,
) {
  for (const { name, served } of handshakes)
    if (served?.route === 'proxy') audit.note('kubelet-proxy', 'advice', MAY_INTERCEPT, name)
  const verifies =
    audit.notes.some(({ check, status }) => check === 'api-server' && status === 'ok') &&
    !audit.findings.some(({ code }) => code === 'api-server-insecure')
  const reached = `kubelets that this machine cannot reach answer the API server${verifies ? ', which verifies them' : ''}`
  // An API server that reaches no kubelet either would cost a wait for each.
  const unlessAllFail = loginCircuitBreaker()
  const unreached = handshakes.filter(({ served }) => !served)
  const answers = await inParallel(unreached, CONCURRENCY, ({ name }) =>
    unlessAllFail(async () => {
      const failure = await checkKubeletHealth(client, name, timeoutMs)
      if (failure && !isCertificateRejected(failure)) throw failure
      return { name, failure }
    }).catch(() => []),
  )
  for (const { name, failure } of answers.flat()) {
    if (!failure) audit.note('kubelets-via-api', 'advice', `${reached}. ${PROXY_HINT}`, name)
    else audit.report(REJECTED, name, failure.message)
  }
}
