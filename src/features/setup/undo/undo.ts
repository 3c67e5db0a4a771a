import { existsSync } from 'node:fs'
import { resolve } from 'node:path'
import { type ClusterApi, refuseOtherCluster } from '../../../core/context/cluster-api.js'
import type { Context } from '../../../core/context/context.js'
import { caCertificatePath } from '../../../core/folder/ca-store.js'
import { refuseLossyRewrite } from '../../../core/folder/config/config-file.js'
import { InputError } from '../../../lib/errors.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import { planKubeletConfig, readPublishedBundle } from '../../trust/index.js'
import { findCaSecret } from '../ca-secret.js'
import { RENEWER_NAMESPACE } from '../install/names.js'
import { planRenewerRemoval } from '../install/uninstall.js'
import type { SetupOptions } from '../options.js'
import { planRecords } from '../records.js'
import { refuseCaRotation } from '../setup.js'
import { apiStep, type Plan, type Step } from '../step.js'
import { planEventsRemoval } from './events-step.js'
import { planKubeletsUndo } from './kubelets-step.js'
import { planKeyCopy, planSignerUndo } from './signer-step.js'
import { planTrustUndo } from './trust-step.js'

const RESULTS = {
  done: 'This cluster is back to stock: no API server verifies kubelets with the kubelet CA, and certlet renews nothing.',
  nothingToDo: 'There is nothing to undo.',
}
const RENEW_YOURSELF =
  "Renew kubeadm's certificates yourself from now on. For their dates: kubeadm certs check-expiration"

/**
 * From any stage back to stock. It only reads, and refuses all that can be refused. The order keeps every kubelet
 * accepted: clients stop verifying before a kubelet signs its own certificate, and the signer serves until the last has.
 */
export async function planUndo(context: Context, options: SetupOptions): Promise<Plan> {
  const { folder, cluster } = context
  refuseLossyRewrite(folder.dir)
  refuseCaRotation(context)
  const api = await cluster.connect({ anyCluster: folder.nodes.length === 0 })
  const knowsCa = existsSync(caCertificatePath(context.dir)) || (await findCaSecret(api.client)) !== undefined
  if (!knowsCa) await refuseUnknownCa(api.client)
  const records = knowsCa ? await planRecords(context, options) : []
  const keyCopy = await planKeyCopy(context, options)
  // These need no login, so a missing right is named at once.
  const renewer = await planRenewerUndo(context)
  const kubeletConfig = await planKubeletConfigUndo(context)
  const signer = await planSignerUndo(context)
  const shown = { ...RESULTS, api: cluster.api ?? api }
  if (!knowsCa) {
    const warnings = ['There is no cluster folder here, so no node was read. If you have one, give it with --dir.']
    const steps = [...renewer, ...kubeletConfig, ...signer].map((step) => inCluster(api, step))
    return { ...shown, steps, warnings, closing: [] }
  }

  const kubelets = await planKubeletsUndo(context, options)
  const trust = await planTrustUndo(context, options)
  const removals = [...renewer, ...trust.steps, ...kubeletConfig, ...kubelets.steps, ...signer, ...kubelets.records]
  const warnings = [...trust.warnings, ...kubelets.warnings]
  if (removals.length === 0) return { ...shown, steps: [], warnings, closing: [] }
  const folderStays = `The cluster folder stays as a record, with the kubelet CA: ${resolve(context.dir)}`
  return {
    ...shown,
    ...(kubelets.isPartial && { done: 'The rest of this cluster is back to stock; the plan names what was left.' }),
    steps: [...records, ...keyCopy, ...removals, ...(await planEventsRemoval(context))],
    warnings,
    closing: [RENEW_YOURSELF, folderStays],
  }
}

/** With no folder to pin the cluster, the step itself checks that the kubeconfig still leads to the planned one. */
function inCluster(planned: ClusterApi, step: Step): Step {
  async function apply(context: Context) {
    const { uid, client } = await context.cluster.connect({ anyCluster: true })
    refuseOtherCluster(planned, uid, client)
    return step.apply(context)
  }
  return { ...step, apply }
}

/** Without the CA, certlet cannot tell its own files on a node from anybody else's. */
async function refuseUnknownCa(client: KubeClient): Promise<void> {
  if ((await readPublishedBundle(client)).length === 0) return
  const hint =
    'Name the cluster folder with --dir. If it is lost, first run: certlet pki import --from-node CONTROL_PLANE'
  throw new InputError('no-cluster-folder', 'this cluster has a kubelet CA, but no Secret holds it', hint)
}

function planRenewerUndo(context: Context): Promise<Step[]> {
  const heading = { id: 'renewer', title: 'Remove the renewer', details: [`From the namespace ${RENEWER_NAMESPACE}`] }
  return apiStep(context, heading, ({ client }, { interrupt: signal }) => planRenewerRemoval(client, { signal }))
}

function planKubeletConfigUndo(context: Context): Promise<Step[]> {
  const title = 'Have Nodes that join by kubeadm no longer ask the signer'
  const details = ['It puts serverTLSBootstrap in the ConfigMap kube-system/kubelet-config back as it was.']
  return apiStep(context, { id: 'kubelet-config', title, details }, (api) => planKubeletConfig(api, false))
}
