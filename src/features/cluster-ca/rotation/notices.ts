// What the operator must know, or still do, where a run has left the rotation.
import { createHash } from 'node:crypto'
import { isAborting, isBeforeReissue } from '../../../core/ca-rotation/stages.js'
import { day, listed, plural } from '../../../lib/text.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { type ClusterRotation, findOldAdminCopies, podsStartedBefore } from '../../cluster-certs/index.js'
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
    run.notice(`kubeadm join now takes: --discovery-token-ca-cert-hash ${caCertHashOf(pair.to)}`)
    if (now?.stage === 'overlap') {
      const update = `certlet cluster kubeconfig --update FILE${context.accessFlags ?? ''}`
      run.notice(`Logins from the old CA work until --finish. Replace yours with: ${update}`)
    }
    await addPods(run, rotation)
    if (!now) run.notice(TOKENS_STAY)
  }
  if (rotation.path === 'compromised' && !context.dryRun) run.review = await accessToReview(controlPlanes.api)
  if (pair && !context.dryRun) run.notice(...(await findOldAdminCopies(context, controlPlanes.members)))
}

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
  run.notice(
    cross
      ? `${pods} Such a pod works while the API server sends the cross-certificate, until ${day(cross.notAfter)} at the latest, and trusts the old key until it is restarted.`
      : `${pods} Such a pod rejects the API server until it is restarted.`,
  )
}
