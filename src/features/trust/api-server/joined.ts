// A control plane that joins by kubeadm alone starts its API server on an empty bundle, and so rejects every kubelet.
import type { Context } from '../../../core/context/context.js'
import type { NodeSpec } from '../../../core/folder/model.js'
import { includesCa } from '../../../core/node/ca-files.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import { MINUTE, SECOND } from '../../../lib/duration.js'
import { asCertletError, CertletError } from '../../../lib/errors.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import { CONTROL_PLANE_NODES, isReady, type KubeNode, readNode } from '../../../lib/kube/nodes.js'
import { pollUntil } from '../../../lib/poll.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { BUNDLE_CONFIGMAP, readPublishedBundle } from '../objects/bundle-configmap.js'
import { listApiServerPods } from '../verifiers/in-cluster.js'
import { filesToVerify } from './desired-files.js'
import { inspectApiServer, proveApiServer, READ_LOGS, whyRequestFails } from './inspect.js'
import { ApiServerUpdater } from './update.js'

export interface NewControlPlane {
  node: KubeNode
  /** Changes with each start of its API server, as after another join or an upgrade. */
  id: string
}

export interface CompletedControlPlane {
  name: string
  outcome: 'changed' | 'skipped' | 'failed'
  error?: CertletError
}

const FIRST_START_MS = MINUTE

/** The control planes whose API servers may lack the bundle, as far as the API shows. Only a login can tell. */
export async function findNewControlPlanes(client: KubeClient): Promise<NewControlPlane[]> {
  // kubeadm sets the label when a join has nothing left to write.
  const [nodes, pods] = await Promise.all([client.list(CONTROL_PLANE_NODES, readNode), listApiServerPods(client)])
  const found = nodes.flatMap((node) => {
    // A mirror pod can appear a minute after its Node.
    const pod = pods.find((each) => each.node === node.name)
    if (!node.controlPlane || (pod && (pod.caFile === undefined || pod.digest !== undefined))) return []
    return { node, id: `${node.name}/${pod?.instance ?? node.bootId}` }
  })
  return found.length > 0 && (await readPublishedBundle(client)).length > 0 ? found : []
}

/** Gives the published bundle to each of these API servers that has an empty one, and restarts it. It needs no folder. */
export async function completeNewControlPlanes(
  context: Context,
  specs: readonly NodeSpec[],
): Promise<CompletedControlPlane[]> {
  const { connections, progress } = context
  const results: CompletedControlPlane[] = []
  for (const spec of specs) {
    const { name } = spec
    try {
      const node = await connections.open(spec)
      connections.hold(node)
      results.push({ name, outcome: await complete(context, node).finally(() => connections.release(node)) })
    } catch (error) {
      results.push({ name, outcome: 'failed', error: asCertletError(error) })
    }
    progress.finish(name)
  }
  return results
}

async function complete(context: Context, node: RemoteNode): Promise<'changed' | 'skipped'> {
  const { spec } = node
  const { client } = context.cluster.api ?? (await context.cluster.connect())
  const server = await inspectApiServer(node, context.timeoutMs)
  if (!server || server.manifest.caFile !== server.bundlePath || server.bundle.length > 0) return 'skipped'
  const desired = await filesToVerify(node, server, await publishedCas(client))
  const whyNotReady = await pollUntil(
    () => whyRequestFails(node, server.manifest, '/readyz'),
    (why) => why === undefined,
    { timeoutMs: FIRST_START_MS, intervalMs: SECOND, signal: context.interrupt },
  )
  if (whyNotReady) throw new CertletError('api-server-down', `its API server is not ready: ${whyNotReady}`, READ_LOGS)
  const other = await otherReadyControlPlane(client, spec.name)
  await new ApiServerUpdater(context, { isNew: true }).update({ spec, server, desired, ready: true })
  // If this fails nothing is reverted, as an empty bundle is no better. The signer may yet deny this node's own kubelet.
  await proveApiServer(node, server.manifest, other)
  return 'changed'
}

async function publishedCas(client: KubeClient) {
  const [first, ...others] = await readPublishedBundle(client)
  if (!first) {
    const cause = `the ConfigMap kube-system/${BUNDLE_CONFIGMAP} holds no CA to give its API server`
    throw new CertletError('bundle-not-published', cause, 'Publish the bundle: certlet trust apply')
  }
  const bundle: [Certificate, ...Certificate[]] = [first, ...others]
  return { bundle, clusterCas: [], everHad: (ca: Certificate) => includesCa(bundle, ca) }
}

/** A control plane whose API server stays while that of `name` restarts. */
async function otherReadyControlPlane(client: KubeClient, name: string): Promise<string> {
  const ready = await client.list(CONTROL_PLANE_NODES, (item) => (isReady(item) ? readNode(item).name : undefined))
  const pods = await listApiServerPods(client)
  const other = pods.find((pod) => pod.node !== name && pod.ready && ready.includes(pod.node))
  if (other) return other.node
  throw new CertletError(
    'only-api-server',
    'its API server lacks the bundle, and is not restarted because no other one is ready',
    'Bring another control plane back, or accept a short outage of the API: certlet trust apply',
  )
}
