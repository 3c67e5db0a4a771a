import { SECOND } from '../../lib/duration.js'
import { at, listAt, textAt } from '../../lib/kube/json.js'
import { printable } from '../../lib/text.js'

/** What a rollout needs to know of a pod. Its times are in milliseconds, by its node's clock. */
export interface LivePod {
  uid: string
  /** namespace/name */
  name: string
  /** Whether its containers have yet to start for the first time. */
  pending: boolean
  ready: boolean
  /** When its readiness last changed. */
  since: number
  /** When its last container started. NaN unless all of them run. */
  startedAt: number
  /** The period of each readiness or startup probe. A restarted kubelet has forgotten the results of both. */
  probePeriods: number[]
}

const DEFAULT_PERIOD_SECONDS = 10

/** Undefined for a pod that is finished or terminating, which will never be Ready again. */
export function livePod(item: unknown): LivePod | undefined {
  const phase = textAt(item, 'status', 'phase')
  if (phase === 'Succeeded' || phase === 'Failed' || at(item, 'metadata', 'deletionTimestamp')) return undefined
  const [uid = '', namespace, name] = ['uid', 'namespace', 'name'].map((key) => textAt(item, 'metadata', key))
  const condition = listAt(item, 'status', 'conditions').find((entry) => at(entry, 'type') === 'Ready')
  const starts = listAt(item, 'status', 'containerStatuses').map((each) =>
    timeAt(each, 'state', 'running', 'startedAt'),
  )
  return {
    uid,
    name: printable(`${namespace}/${name}`),
    pending: phase === 'Pending',
    ready: at(condition, 'status') === 'True',
    since: timeAt(condition, 'lastTransitionTime'),
    startedAt: starts.length > 0 ? Math.max(...starts) : Number.NaN,
    probePeriods: probePeriods(item),
  }
}

const timeAt = (value: unknown, ...path: string[]): number => Date.parse(textAt(value, ...path) ?? '')

function probePeriods(item: unknown): number[] {
  // A sidecar is an init container, and may have probes.
  return [...listAt(item, 'spec', 'initContainers'), ...listAt(item, 'spec', 'containers')]
    .flatMap((container) => [at(container, 'readinessProbe'), at(container, 'startupProbe')])
    .filter(Boolean)
    .map((probe) => (Number(at(probe, 'periodSeconds')) || DEFAULT_PERIOD_SECONDS) * SECOND)
}
