import type { ClusterApi } from '../../core/context/cluster-api.js'
import type { Context } from '../../core/context/context.js'
import { listed } from '../../lib/text.js'
import { applyTrust, connectAndApplyTrust, previewTrust } from '../trust/index.js'
import { describeUnverifiable, refuseUnverifiable } from './cluster-nodes.js'
import { dropsClusterCa, type KubeletsPlan } from './kubelets-step.js'
import type { ResolvedOptions } from './options.js'
import type { Step } from './step.js'

type TrustPreview = Awaited<ReturnType<typeof previewTrust>>

interface TrustPlan {
  /** To run before the kubelets move, and after. */
  before: Step[]
  after: Step[]
  warnings: string[]
}

const DROP_CLUSTER_CA = "Each API server restarts, to stop accepting kubelet certificates from the cluster's CA."

/** `trust apply`. Where a client verifies with another CA it also runs first, so that no kubelet is ever rejected. */
export async function planTrust(
  context: Context,
  api: ClusterApi,
  kubelets: KubeletsPlan,
  options: ResolvedOptions,
): Promise<TrustPlan> {
  const { trustFirst, skipped, unverifiable } = kubelets
  const preview = await previewTrust(context, api)
  // If metrics-server alone verifies, it is by default with the cluster's CA. The API servers must accept that meanwhile.
  const addsClusterCa = trustFirst && !preview.verifiesAlready
  const endsClusterCa = addsClusterCa || dropsClusterCa(context, options)
  const warnings = warningsOf(preview, kubelets)
  if (!preview.isNeeded && !trustFirst && !endsClusterCa) return { before: [], after: [], warnings }
  refuseUnverifiable(unverifiable)

  const { settleMs, apiServerTimeoutMs } = options
  const common = { settleMs, apiServerTimeoutMs, mayFail: skipped }
  const [first, last] = [
    { ...common, ...(addsClusterCa && { withClusterCa: true }) },
    { ...common, ...(endsClusterCa && { withClusterCa: false }) },
  ]
  const { restarts, changes } = preview
  const restarting = describeApiRestarts(restarts)
  const verify: Step = {
    id: 'trust',
    title: restarts.length > 0 ? 'Have the API servers verify kubelets' : 'Check verification, and update its records',
    details: [...(trustFirst ? [] : restarting), ...(endsClusterCa ? [DROP_CLUSTER_CA] : [])],
    changes,
    apply: async (later) => (await connectAndApplyTrust(later, last)).notices,
  }
  if (!trustFirst) return { before: [], after: [verify], warnings }

  // A dry run, for its refusals.
  await applyTrust(context, first)
  const trustBoth: Step = {
    id: 'trust-first',
    title: 'Have the clients that verify kubelets trust this CA too',
    details: restarting,
    changes,
    // Its notices ask for what the next steps do.
    apply: (later) => connectAndApplyTrust(later, first).then(() => []),
  }
  const title = 'Take the earlier CA from the clients that no longer need it'
  return { before: [trustBoth], after: [{ ...verify, title, changes: [] }], warnings }
}

export function describeApiRestarts(names: readonly string[]): string[] {
  if (names.length === 0) return []
  return [`The API server restarts on ${listed(names)}${names.length > 1 ? ', one at a time' : ''}.`]
}

function warningsOf({ outage, notices }: TrustPreview, { skipped, unverifiable }: KubeletsPlan): string[] {
  const warnings = outage ? [`${outage}.`] : []
  if (skipped.length > 0)
    warnings.push(`Left out: ${listed(skipped)}. Logs, exec and metrics fail there without a certificate.`)
  if (unverifiable.length > 0) warnings.push(`Left as it is: ${describeUnverifiable(unverifiable)}.`)
  return [...warnings, ...notices.flatMap((notice) => notice.split('\n'))]
}
