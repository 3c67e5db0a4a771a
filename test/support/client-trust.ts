import { openContext } from '../../src/core/context/context.js'
import { planObjectChanges, planObjectRemoval } from '../../src/features/trust/objects/plan.js'

/** The Kubernetes side of `trust apply` and `trust remove`, without the API servers' side. */
export function clientTrust(dir, kubeconfig, defaults) {
  const kube = { kubeconfig, timeoutMs: 60_000 }
  const during = (work, interrupt = new AbortController().signal) =>
    openContext({ dir, timeoutMs: 60_000, kube, askCluster: true, interrupt, progress: { warn() {} } }, (run) =>
      work(run, run.cluster.api),
    )
  const carryOut = async (plan) => {
    for (const step of plan.steps) await step.apply()
    return plan
  }
  const plan = (run, view, options) => planObjectChanges(run, view, { timeoutMs: 60_000, ...defaults, ...options })
  return {
    during,
    plan: (options) => during((run, view) => plan(run, view, options)),
    apply: (options) => during((run, view) => plan(run, view, options).then(carryOut), options?.interrupt),
    remove: () => during((_, view) => planObjectRemoval(view.client, kube.timeoutMs).then(carryOut)),
  }
}
