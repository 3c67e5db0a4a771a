// The existing operations that the renewer calls, by pod and with their output in its log.
import { ROLLOUT_DEFAULTS, rolloutOptions } from '../../core/cli/run-flags.js'
import type { Context } from '../../core/context/context.js'
import { withPodContext } from '../../core/context/pod-context.js'
import { podEntry } from '../../core/folder/logins.js'
import type { NodeResult, Progress } from '../../core/rollout/result.js'
import { errorFields, type Log } from '../../core/service/log.js'
import type { KubeNode } from '../../lib/kube/nodes.js'
import { type ClusterStatus, clusterStatus, type RenewOptions, renewCluster } from '../cluster-certs/index.js'
import { completeNewControlPlanes, findNewControlPlanes } from '../trust/index.js'
import { ControlPlaneChanges } from './changes.js'
import type { RenewerOptions } from './flags.js'

/** These share their pods. */
export interface NodeOperations {
  read(names: readonly string[]): Promise<ClusterStatus>
  renew(names: readonly string[]): Promise<NodeResult[]>
}

export interface Operations {
  onNodes(stop: AbortSignal, work: (nodes: NodeOperations) => Promise<void>): Promise<void>
  changedAmong(controlPlanes: readonly string[], stop: AbortSignal): Promise<string[]>
  /** An ID changes when its node joins again, or is upgraded. */
  findNewControlPlanes(): Promise<{ node: KubeNode; id: string }[]>
  completeControlPlanes(nodes: readonly KubeNode[], stop: AbortSignal): Promise<NodeResult[]>
}

/** `cluster renew --if-needed`, with that command's defaults. */
const RENEWAL: Omit<RenewOptions, 'names'> = {
  isUnattended: true,
  ifNeeded: true,
  resume: false,
  force: false,
  lifetimeMs: undefined,
  sans: undefined,
  ...rolloutOptions(ROLLOUT_DEFAULTS),
}

export function podOperations({ client, namespace, image, timeoutMs }: RenewerOptions, log: Log): Operations {
  const changes = new ControlPlaneChanges(client)
  const byPod = <T>(interrupt: AbortSignal, work: (context: Context) => Promise<T>): Promise<T> =>
    withPodContext({ client, namespace, image, timeoutMs, interrupt, progress: progressInLog(log) }, work)
  return {
    onNodes: (stop, work) => byPod(stop, (context) => work(nodeOperations(context))),
    changedAmong: (controlPlanes, stop) => changes.among(controlPlanes, stop),
    findNewControlPlanes: () => findNewControlPlanes(client),
    completeControlPlanes: (nodes, stop) =>
      byPod(stop, (context) => completeNewControlPlanes(context, nodes.map(podEntry))),
  }
}

function nodeOperations(context: Context): NodeOperations {
  return {
    read: (names) => clusterStatus(context, { names }),
    async renew(names) {
      const { nodes, error } = await renewCluster(context, { ...RENEWAL, names })
      if (error) throw error
      return nodes
    },
  }
}

/** The callers log each node's result. */
function progressInLog(log: Log): Progress {
  return {
    begin() {},
    step() {},
    finish() {},
    warn: (message) => log('warn', 'warning', { message }),
    fail: (error) => log('error', 'failed', errorFields(error)),
  }
}
