// What the operator must know, or still do, where a run has left the rotation.
import { createHash } from 'node:crypto'
import { isAborting, isBeforeReissue } from '../../../core/ca-rotation/stages.js'
import { day, listed, plural } from '../../../lib/text.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { type CaPair, type ClusterRotation, findOldAdminCopies, podsStartedBefore } from '../../cluster-certs/index.js'
import { accessToReview } from '../published/review.js'
import { clusterPairOf } from './record.js'
import type { RotationRun } from './run.js'

const TOKENS_STAY =
  'The service-account key is unchanged, so tokens stay valid. Whoever has read sa.key can still make new ones.'

/** `rotation` is the one that this run has worked on, as it found or began it. */
export async function addNotices(run: RotationRun, rotation: ClusterRotation): Promise<void> {
  const { context, controlPlanes, record } = run
  const now = record?.rotation
  const isForward = now ? !isAborting(now) && !isBeforeReissue(now) : record?.ended === 'finished'
  const pair = clusterPairOf(rotation)
  if (pair && isForward) {
    run.notice(joinNotice(pair.to))
    if (now?.stage === 'overlap') {
      const update = `certlet cluster kubeconfig --update FILE${context.accessFlags ?? ''}`
      run.notice(
        'Before --finish, update each kubeconfig on other machines that has a client certificate:',
        `  ${update}`,
      )
    }
    await addPods(run, rotation)
    if (!now) run.notice(otherKubeconfigsNotice(rotation, pair), TOKENS_STAY)
  }
  if (pair && record?.ended === 'aborted' && !isBeforeReissue(rotation)) run.notice(joinNotice(pair.from))
  if (rotation.path === 'compromised') run.review = await accessToReview(controlPlanes.api)
  // A refusal gives the same commands with its dependents.
  const isRefused = now !== undefined && run.dependents.length > 0
  if (pair && !isRefused) run.notice(...(await findOldAdminCopies(context, controlPlanes.members)))
}

function otherKubeconfigsNotice({ path }: ClusterRotation, { toChain }: CaPair): string {
  const when =
    toChain.length > 0 && path !== 'compromised' ? 'before the next kubeadm upgrade or kubeadm certs renew' : 'now'
  return `Kubeconfigs that log in by token or OIDC need the new ca.crt ${when}.`
}

const joinNotice = (ca: Certificate): string =>
  `kubeadm join now takes: --discovery-token-ca-cert-hash ${caCertHashOf(ca)}`

/** As kubeadm computes it. */
export const caCertHashOf = ({ publicKey }: Certificate): string =>
  `sha256:${createHash('sha256')
    .update(publicKey.export({ type: 'spki', format: 'der' }))
    .digest('hex')}`

export async function addPods(run: RotationRun, rotation: ClusterRotation): Promise<void> {
  const { record, controlPlanes } = run
  const pair = clusterPairOf(rotation)
  const publishedAt = (record?.rotation ?? record?.changes.find(({ name }) => name === 'ca'))?.publishedAt
  if (!pair || !publishedAt) return
  const [cross] = pair.toChain
  run.stalePods = await podsStartedBefore(controlPlanes.api, new Date(publishedAt))
  if (run.stalePods.length === 0) return
  const pods = `${plural(run.stalePods.length, 'pod')} from before the rotation may know only the old CA: ${listed(run.stalePods)}.`
  run.notice(`${pods} ${podAdvice(rotation, cross)}`)
}

export function podAdvice({ path }: Pick<ClusterRotation, 'path'>, cross: Certificate | undefined): string {
  if (!cross) return 'Restart such pods now: they reject the API server.'
  if (path === 'compromised')
    return 'Restart such pods now: they work, but the holder of the old key can pose as the API server to them.'
  return `Such pods work, but trust the old key. Restart them before the next kubeadm upgrade or kubeadm certs renew, and before ${day(cross.notAfter)}.`
}
