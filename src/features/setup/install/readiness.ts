// Waits for a component's pods, and says why they do not start.

import { formatDuration, MINUTE, SECOND } from '../../../lib/duration.js'
import { CertletError, messageOf } from '../../../lib/errors.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import { isRolledOut, type Rollout } from '../../../lib/kube/deployment.js'
import { at, listAt, textAt } from '../../../lib/kube/json.js'
import type { KubeObject } from '../../../lib/kube/object.js'
import { type ClusterStep, plainStep } from '../../../lib/kube/plan.js'
import { type Polling, pollUntil } from '../../../lib/poll.js'
import { printable, shorten } from '../../../lib/text.js'
import { deleteObject, pathOf } from './kinds.js'
import { type Component, NAMESPACES, selectorOf } from './names.js'
import { type Deployment, REVISION } from './objects.js'

/** Long enough to pull the image over a slow link. */
const TIMEOUT_MS = 5 * MINUTE
/** The kubelet's first ErrImagePull is not among them: it turns into a back-off unless the next attempt works. */
const PULL_FAILURES = ['ImagePullBackOff', 'ErrImageNeverPull', 'InvalidImageName']
const START_FAILURES = ['CrashLoopBackOff', 'CreateContainerConfigError']

export interface WaitOptions {
  signal?: AbortSignal | undefined
  timeoutMs?: number | undefined
}

export interface Problem {
  cause: string
  /** Set if waiting will not help. */
  code?: 'image-pull-failed' | 'pod-failed' | 'pod-refused'
}

export const pollingOf = ({ signal, timeoutMs = TIMEOUT_MS }: WaitOptions): Polling => ({
  signal,
  timeoutMs,
  intervalMs: SECOND / 2,
})

export const describeWait = ({ signal, timeoutMs }: Polling): string =>
  signal?.aborted ? 'when the wait was interrupted' : `after ${formatDuration(timeoutMs)}`

const podsPath = (component: Component): string => `/api/v1/namespaces/${NAMESPACES[component]}/pods`

export const listPods = (client: KubeClient, component: Component): Promise<KubeObject[]> =>
  client.list(`${podsPath(component)}?${selectorOf(component)}`, (pod) => pod as KubeObject)

const conditionOf = (object: unknown, type: string, status: string): unknown =>
  listAt(object, 'status', 'conditions').find((each) => at(each, 'type') === type && at(each, 'status') === status)

const oneLine = (text = ''): string => printable(shorten(text.trim().replace(/\s+/g, ' '), 600))

export function podProblem(pod: unknown): Problem | undefined {
  if (conditionOf(pod, 'Ready', 'True')) return undefined
  const unscheduled = conditionOf(pod, 'PodScheduled', 'False')
  if (unscheduled) return { cause: `no control plane takes its pod: ${oneLine(textAt(unscheduled, 'message'))}` }
  const node = oneLine(textAt(pod, 'spec', 'nodeName'))
  const [container] = listAt(pod, 'status', 'containerStatuses')
  if (at(container, 'state', 'running')) return { cause: `its pod on ${node} runs, and does not report ready` }
  const reason = textAt(container, 'state', 'waiting', 'reason') ?? 'Pending'
  const message = textAt(container, 'state', 'waiting', 'message')
  if (PULL_FAILURES.includes(reason))
    return { code: 'image-pull-failed', cause: `${node} cannot pull its image: ${oneLine(message ?? reason)}` }
  if (!START_FAILURES.includes(reason)) return { cause: `its pod on ${node} is in the state ${oneLine(reason)}` }
  const lastWords = textAt(container, 'lastState', 'terminated', 'message')
  return {
    code: 'pod-failed',
    cause: `its pod on ${node} fails: ${oneLine(lastWords?.slice(-600) ?? message ?? reason)}`,
  }
}

const revisionOf = (podOrTemplate: unknown) => textAt(podOrTemplate, 'metadata', 'annotations', REVISION)

/** The pods of `wanted`, without those of an earlier version and those that are being deleted. */
async function currentPods(client: KubeClient, component: Component, wanted: Deployment): Promise<KubeObject[]> {
  return (await listPods(client, component)).filter(
    (pod) => revisionOf(pod) === revisionOf(wanted.spec.template) && !at(pod, 'metadata', 'deletionTimestamp'),
  )
}

/** A quota's or an admission policy's refusal. The Deployment's own condition may be about an earlier version. */
async function findRefusal(client: KubeClient, component: Component, wanted: Deployment): Promise<Problem | undefined> {
  const path = `/apis/apps/v1/namespaces/${NAMESPACES[component]}/replicasets?${selectorOf(component)}`
  const [message] = await client.list(path, (set) =>
    revisionOf(at(set, 'spec', 'template')) === revisionOf(wanted.spec.template)
      ? textAt(conditionOf(set, 'ReplicaFailure', 'True'), 'message')
      : undefined,
  )
  return message === undefined ? undefined : { code: 'pod-refused', cause: `its pods are refused: ${oneLine(message)}` }
}

export async function findProblem(client: KubeClient, component: Component, wanted: Deployment) {
  const deployment = await client.find<Rollout>(pathOf(wanted))
  if (deployment && isRolledOut(deployment)) return undefined
  const problems = (await currentPods(client, component, wanted)).flatMap((pod) => podProblem(pod) ?? [])
  const noPod: Problem = { cause: 'its pods have not started' }
  return problems.find(({ code }) => code) ?? (await findRefusal(client, component, wanted)) ?? problems[0] ?? noPod
}

export function waitStep(
  client: KubeClient,
  component: Component,
  wanted: Deployment,
  options: WaitOptions,
): ClusterStep {
  const apply = async (): Promise<void> => {
    // After a repair, a pod that failed earlier would sit out a back-off of up to five minutes.
    for (const pod of await currentPods(client, component, wanted)) {
      const { name, uid } = pod.metadata
      if (podProblem(pod)?.code) await deleteObject(client, `${podsPath(component)}/${name}`, uid)
    }
    const polling = pollingOf(options)
    const problem = await pollUntil(
      () => findProblem(client, component, wanted).catch((error): Problem => ({ cause: messageOf(error) })),
      (found) => found === undefined || found.code !== undefined,
      polling,
    )
    if (problem) throw notReady(component, problem, polling)
  }
  return plainStep(`wait until the ${component} is ready`, apply)
}

function notReady(component: Component, { code, cause }: Problem, polling: Polling): CertletError {
  const hint =
    code === 'image-pull-failed'
      ? 'Name a mirror of that image with --image, or load it on the control planes. Then run again.'
      : `Repair it, and run again. See: kubectl -n ${NAMESPACES[component]} describe replicasets,pods`
  const state = code ? 'does not start' : `is not ready ${describeWait(polling)}`
  return new CertletError(code ?? 'pod-not-ready', `the ${component} ${state}: ${cause}`, hint)
}
