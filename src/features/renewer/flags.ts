import { Flags, type Interfaces } from '@oclif/core'
import { textFlag } from '../../core/cli/flags.js'
import { kubeFlags } from '../../core/cli/kube-flags.js'
import { connectionFlags, podsOf, timeoutOf } from '../../core/cli/run-flags.js'
import { isNamed } from '../../core/context/cluster-api.js'
import { KUBE_TIMEOUT_MS } from '../../core/service/cluster-access.js'
import { controllerServeFlags, usesReviews } from '../../core/service/serve-flags.js'
import { InputError } from '../../lib/errors.js'
import { KubeClient } from '../../lib/kube/client.js'
import { inClusterConfig, ownNamespace } from '../../lib/kube/in-cluster.js'
import { loadKubeconfig } from '../../lib/kube/kubeconfig.js'
import { parseKubeName } from '../../lib/kube/names.js'
import { KUBE_SYSTEM } from '../../lib/kube/object.js'

const { 'ca-key-file': _, ...serverFlags } = controllerServeFlags

export const renewerFlags = {
  ...kubeFlags,
  'in-cluster': Flags.boolean({
    summary: "Serve the cluster that this pod runs in, as the pod's service account.",
    helpGroup: 'KUBERNETES',
    exclusive: ['kubeconfig', 'context'],
  }),
  namespace: Flags.string({
    char: 'n',
    summary: "The namespace of the Lease and the node pods. Default: the pod's own, or kube-system.",
    helpValue: 'NAME',
    helpGroup: 'KUBERNETES',
  }),
  image: textFlag("The node pods' image, if not the cluster's sandbox image.", 'IMAGE'),
  timeout: connectionFlags.timeout,
  ...serverFlags,
}

export interface RenewerOptions {
  client: KubeClient
  namespace: string
  image: string | undefined
  timeoutMs: number
  /** Whether Kubernetes reviews who may read /metrics. */
  reviews: boolean
}

/** Checks all that can be checked without asking Kubernetes. */
export async function renewerOptions(flags: Interfaces.InferredFlags<typeof renewerFlags>): Promise<RenewerOptions> {
  const inCluster = flags['in-cluster']
  const checked = { reviews: usesReviews(flags), image: podsOf(flags).image, timeoutMs: timeoutOf(flags.timeout) }
  if (!inCluster && !isNamed(flags)) {
    const cause = "no cluster is named, and the shell's kubeconfig may lead to one that you do not mean to change"
    throw new InputError('usage', cause, 'Give --kubeconfig or --context; in a pod, --in-cluster.')
  }
  const namespace = flags.namespace ?? (inCluster ? await ownNamespace() : undefined) ?? KUBE_SYSTEM
  parseKubeName('namespace', namespace)
  const client = new KubeClient(await (inCluster ? inClusterConfig() : loadKubeconfig(flags)), KUBE_TIMEOUT_MS)
  return { ...checked, namespace, client }
}
