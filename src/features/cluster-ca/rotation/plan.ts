// What a run will do, for a dry run and for the warning before an outage.
import { stagesAhead, workOf } from '../../../core/ca-rotation/order.js'
import { hasOverlap, type RotationStage, type RotationState } from '../../../core/ca-rotation/stages.js'
import { namesOf } from '../../../lib/collections.js'
import { formatDuration } from '../../../lib/duration.js'
import type { CaName, Member } from '../../cluster-certs/index.js'
import { etcdOutageWarning } from '../choose.js'
import { caWordsOf } from '../flags.js'

/** A rotation whose new CAs may not exist yet. */
export type Outline = RotationState & { cas: readonly { name: CaName }[] }

const NO_OVERLAP =
  'no overlap: the API is away while all control planes change together, each worker is cut off until it has its new ' +
  'login, and every kubeconfig with a certificate of the old CA stops working. Pods keep running'

export function outageWarning(members: readonly Member[], outline: Outline): string | undefined {
  if (!hasOverlap(outline)) return outline.stage === 'reissuing' ? NO_OVERLAP : undefined
  const changesTrust = stagesAhead(outline).some((stage) => workOf(stage) !== 'reissue')
  return changesTrust ? etcdOutageWarning(members, namesOf(outline.cas)) : undefined
}

/** `lifetimeMs` is given for a rotation that has yet to begin. */
export function plannedSteps(outline: Outline, lifetimeMs?: number): string[] {
  const has = (name: CaName) => namesOf(outline.cas).includes(name)
  const restarts = (etcd: boolean, ...ofCluster: string[]): string => {
    const all = [...(etcd && has('etcd-ca') ? ['etcd', 'the API servers'] : []), ...(has('ca') ? ofCluster : [])]
    return all.length > 0 ? `; restart ${all.join(', ')}` : ''
  }
  const everywhere = "every node, its kubeconfigs and the API's copies"
  const trust = restarts(true, 'the controller managers')
  const logins = restarts(!hasOverlap(outline), 'the controller managers', 'the schedulers', 'the kubelets')
  const widen = `add the new CAs to ${everywhere}${trust}`
  const reissue = `issue from the new CAs each certificate and login that is not from them${logins}`
  const steps: Record<RotationStage, string> = {
    publishing: widen,
    waiting: widen,
    reissuing: hasOverlap(outline) ? reissue : `stop trusting the old CAs, and ${reissue}`,
    overlap: reissue,
    retiring: `remove the old CAs from ${everywhere}, and delete their keys${trust}`,
    republishing: widen,
    reverting: `issue from the old CAs each certificate and login that is not from them${logins}`,
    withdrawing: `remove the new CAs from ${everywhere}, and delete their keys${trust}`,
  }
  const ahead = stagesAhead(outline).map((stage) => steps[stage])
  if (lifetimeMs === undefined) return ahead
  return [`make new CAs for ${formatDuration(lifetimeMs)}, on a control plane: ${caWordsOf(outline.cas)}`, ...ahead]
}
