// What each stage of a rotation does for kubeadm's CAs.
import type { RotationSteps } from '../../../core/ca-rotation/machine.js'
import { hasOverlap, isAborting, type RotationEnd, type RotationStage } from '../../../core/ca-rotation/stages.js'
import { listed } from '../../../lib/text.js'
import { type ClusterRotation, targetsOf, writeCaRecord } from '../../cluster-certs/index.js'
import { deleteKeys } from '../keys/delete.js'
import { publish } from '../published/publish.js'
import { refuseWhileNeeded, refuseWhileWorkersLag } from './dependents.js'
import { discardOldRequests } from './old-logins.js'
import { clusterPairOf, endedRecord } from './record.js'
import type { Pass, RotationRun } from './run.js'

export class ClusterCaSteps implements RotationSteps<ClusterRotation> {
  constructor(private readonly run: RotationRun) {}

  get interrupted(): boolean {
    return this.run.context.interrupt.aborted
  }

  async enter(rotation: ClusterRotation, stage: RotationStage): Promise<ClusterRotation> {
    if (rotation.stage === 'reverting') await refuseWhileNeeded(this.run, rotation, 'to')
    // In an abort the controller manager stays with the old CA, so it needs no pass of its own.
    if (stage === 'withdrawing') return this.run.save({ ...rotation, stage, clientsRefused: true })
    // The first stage ends by publishing the new CA.
    const publishedAt = rotation.publishedAt ?? new Date().toISOString()
    // Only the kubernetes CA signs CSRs, so the others have one pass left, which needs no old key.
    const isLastPass = stage === 'retiring' && !clusterPairOf(rotation)
    return this.run.save({ ...rotation, stage, publishedAt, ...(isLastPass && { clientsRefused: true }) })
  }

  /** The keys go first: once the record has ended, no later run would look for them. */
  async end(rotation: ClusterRotation, ended: RotationEnd): Promise<void> {
    const { members } = this.run.controlPlanes
    const record = endedRecord(this.run.record, rotation, ended)
    await deleteKeys(members, targetsOf(record))
    await writeCaRecord(members, record)
  }

  async widenTrust(rotation: ClusterRotation): Promise<boolean> {
    this.run.announce('Trusting the new CAs beside the old ones')
    const { canGoOn, missed } = await this.#passOverAll(rotation)
    if (!canGoOn) return false
    await this.#publish(rotation)
    await refuseWhileWorkersLag(this.run, missed)
    return true
  }

  /** A worker that is missed keeps working on the old CA, and `--finish` waits for it. */
  async reissue(rotation: ClusterRotation): Promise<boolean> {
    const issuing = hasOverlap(rotation) ? 'Issuing' : 'Refusing old logins, and issuing'
    this.run.announce(`${issuing} from the ${isAborting(rotation) ? 'old' : 'new'} CAs`)
    const { canGoOn, missed } = await this.#passOverAll(rotation)
    if (!canGoOn) return false
    if (missed.length > 0 && hasOverlap(rotation))
      this.run.notice(`Run this again once these nodes can be changed: ${listed(missed, 20)}.`)
    if (rotation.stage !== 'overlap') await this.#publish(rotation)
    return true
  }

  async narrowTrust(rotation: ClusterRotation): Promise<boolean> {
    const { run } = this
    if (!rotation.clientsRefused) {
      run.announce('Making sure that the control planes refuse old logins')
      if (!(await run.pass('control-plane')).canGoOn || !(await discardOldRequests(run))) return false
      return this.narrowTrust(await run.save({ ...rotation, clientsRefused: true }))
    }
    const dropped = isAborting(rotation) ? 'new' : 'old'
    run.announce(`Removing the ${dropped} CAs`)
    const { canGoOn, missed } = await this.#passOverAll(rotation)
    if (!canGoOn) return false
    await this.#publish(rotation)
    if (missed.length === 0) return true
    const mayEnd = run.options.force || !hasOverlap(rotation)
    const remedy = mayEnd
      ? `Once one is back, run: certlet cluster renew NAME${run.context.accessFlags ?? ''}`
      : 'Run this again once they can be changed. --force ends the rotation without them.'
    run.notice(
      `These nodes may still trust the ${dropped} CA, or have a login from it: ${listed(missed, 20)}. ${remedy}`,
    )
    return mayEnd
  }

  /** Workers know no other CA than the kubernetes one. */
  #passOverAll(rotation: ClusterRotation): Promise<Pass> {
    return this.run.pass(clusterPairOf(rotation) ? undefined : 'control-plane')
  }

  async #publish(rotation: ClusterRotation): Promise<void> {
    const { context, controlPlanes, record } = this.run
    const targets = targetsOf(record).filter(({ name }) => rotation.cas.some((pair) => pair.name === name))
    this.run.notice(...(await publish(context, controlPlanes.api, targets)))
  }
}
