import type { ClusterApi } from '../../core/context/cluster-api.js'
import type { Context } from '../../core/context/context.js'
import { listed } from '../../lib/text.js'
import { applyTrust, connectAndApplyTrust, previewTrust } from '../trust/index.js'
import { describeUnverifiable, refuseUnverifiable } from './cluster-nodes.js'
import type { KubeletsPlan } from './kubelets-step.js'
import type { SetupOptions } from './options.js'
import type { Step } from './step.js'

interface TrustPlan {
  /** To run before the kubelets move, and after. */
  before: Step[]
  after: Step[]
  warnings: string[]
}

const sentence = (text: string): string => `${text.replace(/\.$/, '')}.`

/** `trust apply`. Where a client verifies with another CA it also runs first, so that no kubelet is ever rejected. */
export async function planTrust(
  context: Context,
  api: ClusterApi,
  { skipped, unverifiable, trustFirst }: KubeletsPlan,
  { settleMs, apiServerTimeoutMs }: SetupOptions,
): Promise<TrustPlan> {
  const { isNeeded, restarts, outage, verifiesAlready, changes, notices } = await previewTrust(context, api)
  if (isNeeded || trustFirst) refuseUnverifiable(unverifiable)
  const warnings = [
    ...(outage ? [sentence(outage)] : []),
    ...(skipped.length > 0
      ? [`Left out: ${listed(skipped)}. Logs, exec and metrics fail there without a certificate.`]
      : []),
    ...(unverifiable.length > 0 ? [`Left as it is: ${describeUnverifiable(unverifiable)}.`] : []),
    ...notices.flatMap((notice) => notice.split('\n')),
  ]
  const common = { settleMs, apiServerTimeoutMs, mayFail: skipped }
  const step = (id: string, title: string, details: string[], withClusterCa: boolean | undefined): Step => {
    const apply = async (later: Context) => {
      const report = await connectAndApplyTrust(later, { ...common, withClusterCa })
      // Those of the first run ask for what the next steps do.
      return id === 'trust' ? report.notices : []
    }
    return { id, title, details, changes, apply }
  }
  const restarting = restarts.length > 0 ? [`The API server restarts on ${listed(restarts)}, one at a time.`] : []
  if (!trustFirst) {
    const title = 'Have the API servers verify kubelets'
    return { before: [], after: isNeeded ? [step('trust', title, restarting, undefined)] : [], warnings }
  }

  // metrics-server alone verifies, by default with the cluster's CA. The API servers must accept that meanwhile.
  const withClusterCa = verifiesAlready ? undefined : true
  // A dry run, for its refusals.
  await applyTrust(context, { ...common, withClusterCa })
  const again = withClusterCa ? ['The API servers restart once more.'] : []
  return {
    before: [step('trust-first', 'Have the clients that verify kubelets trust this CA too', restarting, withClusterCa)],
    after: [
      step('trust', 'Take the earlier CA from the clients that no longer need it', again, withClusterCa && false),
    ],
    warnings,
  }
}
