import type { ClusterApi } from '../../core/context/cluster-api.js'
import type { Context } from '../../core/context/context.js'
import { readCaHistory } from '../../core/folder/ca-rotation.js'
import { refuseLossyRewrite } from '../../core/folder/config/config-file.js'
import { hasLogin } from '../../core/folder/managers.js'
import { namesOf } from '../../lib/collections.js'
import { InputError } from '../../lib/errors.js'
import { listed } from '../../lib/text.js'
import { planKubeletConfig } from '../trust/index.js'
import { keepSafeLines, planCaKey } from './ca-key.js'
import { planRenewer, readInstalled } from './install/install.js'
import { RENEWER_NAMESPACE } from './install/names.js'
import { findOtherSigner } from './install/other-signer.js'
import { type KubeletsPlan, planKubelets } from './kubelets-step.js'
import type { SetupOptions } from './options.js'
import { planRecords } from './records.js'
import { chooseImage, planSignerStep } from './signer-step.js'
import { apiOf, apiStep, type Plan, type Step } from './step.js'
import { planTrust } from './trust-steps.js'

/** From any stage to verified kubelets and automatic renewal. It only reads, and refuses all that can be refused. */
export async function planSetup(context: Context, options: SetupOptions): Promise<Plan> {
  refuseLossyRewrite(context.folder.dir)
  refuseCaRotation(context)
  const records = await planRecords(context, options)
  const api = await apiOf(context)
  const image = await chooseImage(context, api.client, options.image)
  const resolved = { ...options, image, otherSigner: await findOtherSigner(api.client) }
  // These need no login, so a missing right is named at once.
  const joinWarnings: string[] = []
  const kubeletConfig = await planKubeletConfigStep(context, (notice) => joinWarnings.push(notice))
  const renewer = await planRenewerStep(context, api, image)
  const kubelets = await planKubelets(context, api, resolved)
  const signer = await planSignerStep(context, api, kubelets, resolved)
  const trust = await planTrust(context, api, kubelets, resolved)
  const caKey = await planCaKey(context, { ...signer, ...kubelets }, options)
  return {
    api,
    steps: [
      ...records,
      ...planImageRecord(context, options),
      ...signer.steps,
      ...trust.before,
      // Before the kubelets, so that a Node which joins during a long rollout needs no second run.
      ...kubeletConfig,
      ...kubelets.steps,
      ...trust.after,
      ...renewer,
    ],
    notes: caKey,
    warnings: [
      ...trust.warnings,
      ...kubelets.warnings,
      ...signer.warnings,
      ...joinWarnings,
      ...agentWarnings(kubelets),
    ],
    done: 'The API servers verify kubelets, and certificates now renew by themselves.',
    nothingToDo: 'This cluster is set up already.',
    closing: keepSafeLines(context, options),
  }
}

export function refuseCaRotation({ folder }: Context): void {
  if (!readCaHistory(folder.dir).rotation) return
  const hint = 'End that first, with certlet pki rotate --finish or --abort.'
  throw new InputError('rotation-under-way', 'the kubelet CA is being replaced', hint)
}

function planImageRecord({ folder }: Context, { image }: SetupOptions): Step[] {
  if (image === undefined || image === folder.settings.image) return []
  const apply = (later: Context) => later.folder.setSetting('image', image).then(() => [])
  return [{ id: 'image', title: 'Record the image for later runs', details: [], apply }]
}

function planKubeletConfigStep(context: Context, warn: (notice: string) => unknown): Promise<Step[]> {
  const title = 'Have Nodes that join by kubeadm ask the signer'
  const details = ['It sets serverTLSBootstrap in the ConfigMap kube-system/kubelet-config.']
  return apiStep(context, { id: 'kubelet-config', title, details }, (api) => planKubeletConfig(api, true), warn)
}

async function planRenewerStep(context: Context, { client, nodes }: ClusterApi, image: string): Promise<Step[]> {
  const verb = (await readInstalled(client, 'renewer')) ? 'Update' : 'Install'
  const title = `${verb} the renewer, which renews kubeadm's certificates`
  const details = [`It runs in ${RENEWER_NAMESPACE}, and may start privileged pods on any node.`]
  if ([...nodes.values()].filter(({ controlPlane }) => controlPlane).length === 1)
    details.push('It never restarts the only API server; it alerts when that is due.')
  return apiStep(context, { id: 'renewer', title, details }, ({ client }, { interrupt: signal, dryRun }) =>
    planRenewer(client, { image, podImage: context.folder.settings.podImage, signal, awaitsControlPlane: !dryRun }),
  )
}

function agentWarnings({ members }: KubeletsPlan): string[] {
  const names = namesOf(members.filter((spec) => !hasLogin(spec)))
  if (names.length === 0) return []
  return [`Agents go on renewing ${listed(names)}, until kubeadm upgrade makes those kubelets ask the signer.`]
}
