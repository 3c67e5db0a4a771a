// What a run will do, for a dry run and for the warning before an outage.
import { stagesAhead, workOf } from '../../../core/ca-rotation/order.js'
import { hasOverlap, type RotationStage, type RotationState } from '../../../core/ca-rotation/stages.js'
import { namesOf } from '../../../lib/collections.js'
import { formatDuration } from '../../../lib/duration.js'
import type { CaName, Discovery, Member } from '../../cluster-certs/index.js'
import { etcdOutageWarning } from '../choose.js'
import { caWordsOf } from '../flags.js'

/** A rotation whose new CAs may not exist yet. */
export type Outline = RotationState & { cas: readonly { name: CaName }[] }

const NO_OVERLAP =
  'no overlap: the API is away while all control planes change together, each worker is cut off until it has its new ' +
  'login, and every kubeconfig with a certificate of the old CA stops working. Pods keep running'

const STOPS_IN_OVERLAP = 'stop there: the old CAs stay trusted until --finish, and --abort goes back'

export function outageWarning(
  members: readonly Member[],
  discovery: Pick<Discovery, 'apiError'>,
  outline: Outline,
  isNew = false,
): string | undefined {
  if (!hasOverlap(outline)) return outline.stage === 'reissuing' ? NO_OVERLAP : undefined
  if (!namesOf(outline.cas).includes('etcd-ca')) return undefined
  const work = stagesAhead(outline).map(workOf)
  if (work.includes('widenTrust')) return etcdOutageWarning(members, discovery, isNew ? 'begin' : 'load')
  return work.includes('narrowTrust') ? etcdOutageWarning(members, discovery, 'drop') : undefined
}

/** `lifetimeMs` is given for a rotation that has yet to begin. */
export function plannedSteps(outline: Outline, lifetimeMs?: number): string[] {
  const has = (name: CaName) => namesOf(outline.cas).includes(name)
  const restarts = (forEtcd: string[], forCluster: string[]): string => {
    const all = [...(has('etcd-ca') ? forEtcd : []), ...(has('ca') ? forCluster : [])]
    return all.length > 0 ? `; restart ${all.join(', ')}` : ''
  }
  const everywhere = "every node, its kubeconfigs and the API's copies"
  const [managers, etcdAndApi] = ['the controller managers', ['etcd', 'the API servers']]
  const logins = restarts(hasOverlap(outline) ? [] : etcdAndApi, [managers, 'the schedulers', 'the kubelets'])
  const narrow = restarts(hasOverlap(outline) ? ['etcd'] : [], [managers])
  const widen = `add the new CAs to ${everywhere}${restarts(etcdAndApi, [managers])}`
  const reissue = `issue from the new CAs each certificate and login that is not from them${logins}`
  const steps: Record<RotationStage, string> = {
    publishing: widen,
    waiting: widen,
    reissuing: hasOverlap(outline) ? reissue : `stop trusting the old CAs, and ${reissue}`,
    overlap: reissue,
    retiring: `remove the old CAs from ${everywhere}, and delete their keys${narrow}`,
    republishing: widen,
    reverting: `issue from the old CAs each certificate and login that is not from them${logins}`,
    withdrawing: `remove the new CAs from ${everywhere}, and delete their keys${narrow}`,
  }
  const stages = stagesAhead(outline)
  const endsRotation = stages.some((stage) => workOf(stage) === 'narrowTrust')
  const ahead = [...stages.map((stage) => steps[stage]), ...(endsRotation ? [] : [STOPS_IN_OVERLAP])]
  if (lifetimeMs === undefined) return ahead
  const first = !hasOverlap(outline) && has('ca') ? ['move the controller managers to a copy of the old key'] : []
  const make = `make new CAs for ${formatDuration(lifetimeMs)}, on a control plane: ${caWordsOf(outline.cas)}`
  return [...first, make, ...ahead]
}
