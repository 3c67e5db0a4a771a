// What each stage of a rotation does for the kubelets' CA.
import { type RotationSteps, runStages } from '../../../core/ca-rotation/machine.js'
import { stageAfter } from '../../../core/ca-rotation/order.js'
import { hasOverlap, isAborting, type RotationEnd, type RotationStage } from '../../../core/ca-rotation/stages.js'
import type { Rotation } from '../../../core/folder/ca-rotation.js'
import { isManagedByCertlet, usesSigner } from '../../../core/folder/managers.js'
import { day } from '../../../lib/text.js'
import { outdatedClients, refuseOutdatedClients, requireClusterApi } from './clients.js'
import {
  findDependents,
  isStillToRenew,
  refuseUntilNodesHaveCa,
  refuseWhileNeeded,
  renewalInstructions,
} from './dependents.js'
import { keyLocationNotices, PKI_ROTATE, whyNoCrossCertificate } from './describe.js'
import type { ReissueOptions, RotationReport, RotationRun } from './run.js'

type StepOptions = ReissueOptions & { newKeyFile?: string | undefined }

const CLIENTS_UNCHANGED =
  'Clients still trust the old CA alone, and reject the nodes that have changed. To move them now: certlet trust apply --force'

export async function runKubeletCaStages(
  run: RotationRun,
  rotation: Rotation,
  first: RotationStage,
  options: StepOptions,
): Promise<RotationReport> {
  await runStages(new KubeletCaSteps(run, options, rotation.stage), rotation, first)
  return run.report()
}

class KubeletCaSteps implements RotationSteps<Rotation> {
  constructor(
    private readonly run: RotationRun,
    private readonly options: StepOptions,
    private readonly foundStage: RotationStage,
  ) {}

  get interrupted(): boolean {
    return this.run.interrupted
  }

  get #newKeyFile(): string | undefined {
    return this.options.newKeyFile ?? this.options.caKeyFile
  }

  async enter(rotation: Rotation, stage: RotationStage): Promise<Rotation> {
    const { context, store } = this.run
    const { force } = this.options
    if (stage === 'reissuing') store.requireKey(rotation.to.certificate, this.#newKeyFile, '--new-key-file')
    // No cross-certificate leads from the new CA to the old one.
    if (rotation.stage === 'republishing' && !force) {
      refuseUntilNodesHaveCa(context.folder, rotation.from.certificate)
      await refuseOutdatedClients(context)
    }
    if (rotation.stage === 'reverting')
      await refuseWhileNeeded(context, rotation.to.certificate, `${PKI_ROTATE} --abort`, force)
    return store.enter(rotation, stage)
  }

  end(_rotation: Rotation, ended: RotationEnd): Promise<void> {
    return this.run.store.end(ended)
  }

  async widenTrust(rotation: Rotation): Promise<boolean> {
    const { run } = this
    requireClusterApi(run.context)
    await run.widenTrust()
    if (run.stopped) return false
    if (stageAfter(rotation) === 'waiting') {
      run.notices.push(
        `There is no cross-certificate, because ${whyNoCrossCertificate(rotation)}. Give pki/kubelet-ca.crt to every client that verifies kubelets before you continue.`,
        ...keyLocationNotices(run.context.folder.dir, 'new', rotation.to),
      )
    }
    return true
  }

  async reissue(rotation: Rotation): Promise<boolean> {
    const { run } = this
    if (isAborting(rotation)) return run.reissue(this.options.caKeyFile)
    const isComplete = await run.reissue(this.#newKeyFile)
    await this.#listNodesToRenew(rotation)
    if (run.stopped && !hasOverlap(rotation)) run.notices.push(CLIENTS_UNCHANGED)
    if (run.stopped) return false
    if (!hasOverlap(rotation)) return this.#canDropOldCa(rotation, isComplete)
    await this.#prepareOverlap(rotation)
    return isComplete
  }

  async narrowTrust(rotation: Rotation): Promise<boolean> {
    const { context, notices } = this.run
    const isDone = await this.run.narrowTrust(rotation)
    if (isAborting(rotation)) {
      notices.push(...keyLocationNotices(context.folder.dir, 'abandoned', rotation.to))
      if (rotation.toChain.length > 0)
        notices.push('The cross-certificate cannot be revoked, so protect the abandoned key like the one in use.')
    } else {
      notices.push(
        ...keyLocationNotices(context.folder.dir, 'old', rotation.from),
        'A client that certlet does not manage trusts the old CA until you give it the new pki/kubelet-ca.crt.',
      )
    }
    return isDone
  }

  /** Those that an agent or the signer renews. */
  async #listNodesToRenew(rotation: Rotation): Promise<void> {
    const { context, notices } = this.run
    const { folder } = context
    folder.state.refresh()
    const stillToRenew = folder.nodes.filter((spec) => isStillToRenew(context, spec))
    const signed = this.interrupted
      ? []
      : (await findDependents(context, rotation.from.certificate, folder.nodes.filter(usesSigner))).dependent
    notices.push(
      ...renewalInstructions(folder, [...stillToRenew, ...signed], rotation.to.certificate, hasOverlap(rotation)),
    )
  }

  async #prepareOverlap(rotation: Rotation): Promise<void> {
    const { context, notices } = this.run
    const isResumed = this.foundStage === rotation.stage
    if (isResumed && context.cluster.api && (await outdatedClients(context)).length > 0)
      await this.run.updateClients({ force: true })
    notices.push(...keyLocationNotices(context.folder.dir, 'old', rotation.from))
    if (rotation.path === 'cross-signed') {
      notices.push(
        `A client with only the old CA works until --finish and the next renewal, or ${day(rotation.from.certificate.notAfter)} at the latest. Give it pki/kubelet-ca.crt.`,
      )
    }
  }

  async #canDropOldCa({ from }: Rotation, isComplete: boolean): Promise<boolean> {
    const { context } = this.run
    const { names, role } = this.options
    // A complete rollout may have left a kubelet on the old CA: a half-done upgrade defers its restart.
    const dependent = isComplete ? (await findDependents(context, from.certificate)).dependent : undefined
    if (dependent?.length === 0) return true
    // Clients reject the nodes that did change until they get the new bundle.
    if (names.length === 0 && role === undefined) await this.run.updateClients({ force: true })
    if (dependent?.some(isManagedByCertlet)) await refuseWhileNeeded(context, from.certificate, `${PKI_ROTATE} --force`)
    return false
  }
}
