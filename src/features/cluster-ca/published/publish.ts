// Brings the copies of the CAs that the Kubernetes API holds to their targets.

import type { Context } from '../../../core/context/context.js'
import { SECOND } from '../../../lib/duration.js'
import { interruptedError } from '../../../lib/errors.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import { hasStatus } from '../../../lib/kube/failures.js'
import { KUBE_SYSTEM, secretsPath } from '../../../lib/kube/object.js'
import type { CaTarget } from '../../cluster-certs/index.js'
import { publishClusterInfo } from './cluster-info.js'
import { publishClientCas } from './extension-authentication.js'
import { awaitRootCa } from './root-ca.js'

const STEP = 'the API'
/** A restarted controller manager first waits for its predecessor's lease, about 16 s, and then fills its caches. */
const TIMEOUTS_TO_WAIT = 4

/** Call it once the control planes are at `targets`. It can be repeated. Returns notices. */
export async function publish(
  { progress, interrupt, timeoutMs }: Pick<Context, 'progress' | 'interrupt' | 'timeoutMs'>,
  api: KubeClient,
  targets: readonly CaTarget[],
): Promise<string[]> {
  const intervalMs = Math.min(SECOND, timeoutMs / 10)
  const polling = { timeoutMs: TIMEOUTS_TO_WAIT * timeoutMs, intervalMs, signal: interrupt }
  const cluster = targets.find(({ name }) => name === 'ca')
  try {
    progress.step(STEP, "updating the CAs' published copies")
    // What ends trust comes before what can wait for the controller manager.
    const notices = [...(await deleteUploadedCas(api)), ...(await publishClientCas(api, targets, polling))]
    if (!cluster) return notices
    progress.step(STEP, 'waiting for the controller manager to publish the CA')
    notices.push(...(await publishClusterInfo(api, cluster, polling)))
    return [...notices, ...(await awaitRootCa(api, cluster, polling))]
  } catch (error) {
    // An interrupt ends a wait early, which says nothing about the cluster.
    throw interrupt.aborted ? interruptedError() : error
  } finally {
    progress.finish(STEP)
  }
}

/** A joining control plane would take the earlier CAs from it. It is encrypted, so its contents cannot be compared. */
async function deleteUploadedCas(api: KubeClient): Promise<string[]> {
  try {
    await api.delete(`${secretsPath(KUBE_SYSTEM)}/kubeadm-certs`, {})
  } catch (error) {
    if (hasStatus(error, 404)) return []
    throw error
  }
  return [
    'Deleted the Secret kubeadm-certs, which held the CAs as they were. ' +
      'Before a control plane joins, run: kubeadm init phase upload-certs --upload-certs',
  ]
}
