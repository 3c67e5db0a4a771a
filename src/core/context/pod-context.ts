import type { KubeClient } from '../../lib/kube/client.js'
import { ClusterFolder } from '../folder/folder.js'
import { type Context, openContext } from './context.js'
import type { PodChoice } from './pod-cluster.js'

interface PodContextOptions extends PodChoice, Pick<Context, 'progress' | 'interrupt' | 'timeoutMs'> {
  /** It stays open. */
  client: KubeClient
  dryRun?: boolean
}

/** A Context for a service: it has no folder and no terminal, and reaches every node by pod. */
export function withPodContext<T>(options: PodContextOptions, work: (context: Context) => Promise<T>): Promise<T> {
  const { client, namespace, image, progress, interrupt, timeoutMs, dryRun = false } = options
  const folder = ClusterFolder.none()
  const access = { kube: { client, timeoutMs }, pods: { namespace, image }, allByPod: true, acceptNewHostKey: false }
  const run = { progress, interrupt, timeoutMs, dryRun, prompter: undefined }
  return openContext({ ...access, ...run, dir: folder.dir, folder, askCluster: false }, async (context) => {
    await context.cluster.connectForPods()
    return work(context)
  })
}
