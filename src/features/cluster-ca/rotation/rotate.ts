// cluster ca rotate: begins or continues a rotation, or ends it with --finish or --abort.
import { noRotation } from '../../../core/ca-rotation/describe.js'
import { runStages } from '../../../core/ca-rotation/machine.js'
import { mustStartOver, stageToAbort, stageToContinue, stageToFinish } from '../../../core/ca-rotation/order.js'
import { hasOverlap, type RotationEnd, type RotationStage } from '../../../core/ca-rotation/stages.js'
import { namesOf } from '../../../lib/collections.js'
import { asCertletError, CertletError, type InputError } from '../../../lib/errors.js'
import {
  type ClusterContext,
  type ClusterRotation,
  type Discovery,
  namesReachedByPod,
  objectionToPods,
  openControlPlanes,
  writeCaRecord,
} from '../../cluster-certs/index.js'
import { chooseCas, requireAllControlPlanes } from '../choose.js'
import { distributeKeys } from '../keys/distribute.js'
import { makeCas } from '../keys/make.js'
import { refuseWhileNeeded } from './dependents.js'
import { addNotices, addPods } from './notices.js'
import { keepSigningWithOldCa } from './old-logins.js'
import { type Outline, outageWarning, plannedSteps } from './plan.js'
import { newRotation } from './record.js'
import { hasExpiredCa, refuseCompromisedByPod, refuseLateAbort, refuseOtherCas, refuseToBegin } from './refusals.js'
import { refuseRisks } from './risks.js'
import { type RotateOptions, RotationRun } from './run.js'
import { ClusterCaSteps } from './steps.js'

export interface RotateResult {
  run: RotationRun
  /** For a dry run. */
  plan?: string[]
  /** What stopped the rotation, apart from the nodes. */
  error?: CertletError | undefined
  /** No new CA was made, so the record is still that of an earlier change. */
  isNotBegun?: boolean
}

/** `wanted` is set by --finish and --abort. */
export async function rotateClusterCas(
  context: ClusterContext,
  options: RotateOptions,
  wanted?: RotationEnd,
): Promise<RotateResult> {
  const controlPlanes = await openControlPlanes(context, { lock: true })
  try {
    // With an expired CA the API will not come back, and the refusal says what to do.
    const waitMs = hasExpiredCa(controlPlanes.members) ? 0 : context.timeoutMs
    const discovery = await controlPlanes.discover({ waitMs })
    const run = new RotationRun(context, controlPlanes, options)
    const found = run.record?.rotation
    if (found && !mustStartOver(found, options)) return await proceed(run, discovery, found, wanted)
    if (!wanted) return await begin(run, discovery, found)
    return await confirmEnded(run, wanted)
  } finally {
    await controlPlanes.close()
  }
}

/** A run that was killed while it recorded the end has left some control planes with an earlier record. */
async function confirmEnded(run: RotationRun, wanted: RotationEnd): Promise<RotateResult> {
  const { record, controlPlanes, context } = run
  if (record?.ended !== wanted) throw noRotation(run.command, wanted)
  const isBehind = controlPlanes.members.some(({ pki }) => pki.caRecord?.rotation)
  if (isBehind && !context.dryRun) await writeCaRecord(controlPlanes.members, record)
  return { run }
}

/** With --compromised, `found` is a rotation under way, whose CAs are all replaced. */
async function begin(
  run: RotationRun,
  discovery: Discovery,
  found: ClusterRotation | undefined,
): Promise<RotateResult> {
  const { context, controlPlanes, options } = run
  const { members } = controlPlanes
  const { compromised, lifetimeMs } = options
  const named = options.names.length > 0 ? [...new Set([...options.names, ...namesOf(found?.cas ?? [])])] : []
  const { cas, notices } = chooseCas(members, named)
  refuseToBegin(members, cas, run.record, options)
  if (discovery.apiError) throw discovery.apiError
  run.notice(...notices)
  const outline = { ...newRotation([], compromised), cas }
  const ofPods = await checkAccess(run, discovery, outline)
  if (!options.force) await refuseRisks(run, cas, ofPods)
  const accepted = acceptPods(run, ofPods)
  warn(run, outageWarning(members, discovery, outline, true))
  if (context.dryRun) return preview(run, outline, lifetimeMs)
  const cluster = cas.find(({ name }) => name === 'ca')?.certificate
  if (compromised && cluster && !(await keepSigningWithOldCa(run, cluster))) return notBegun(run)
  const rotation = { ...newRotation(await makeCas(members, namesOf(cas), lifetimeMs), compromised), ...accepted }
  return advance(run, rotation, rotation.stage)
}

function notBegun(run: RotationRun): RotateResult {
  const cause = 'not every controller manager has moved to its copy of the old key, and the old logins still work'
  const error = new CertletError('not-begun', cause, 'Mend what is reported, and run this again with --compromised.')
  return { run, error, isNotBegun: true }
}

async function proceed(
  run: RotationRun,
  discovery: Discovery,
  found: ClusterRotation,
  wanted: RotationEnd | undefined,
): Promise<RotateResult> {
  refuseOtherCas(found, run.options.names)
  const stage = stageFor(found, wanted, run.command)
  const rotation = { ...found, ...acceptPods(run, await checkAccess(run, discovery, { ...found, stage })) }
  if (stage === 'retiring' && rotation.stage !== stage) {
    const error = await refuseWhileNeeded(run, rotation, 'from').then(() => undefined, asCertletError)
    if (error) {
      await addPods(run, rotation)
      return { run, error }
    }
  }
  warn(run, outageWarning(run.controlPlanes.members, discovery, { ...rotation, stage }))
  if (!run.context.dryRun) return advance(run, rotation, stage)
  if (stage === 'retiring') await addPods(run, rotation)
  return preview(run, { ...rotation, stage })
}

function stageFor(rotation: ClusterRotation, wanted: RotationEnd | undefined, command: string): RotationStage {
  if (wanted === 'aborted') {
    refuseLateAbort(rotation, command)
    return stageToAbort(rotation)
  }
  // With no overlap, a rotation ends by itself.
  const isFinishing = wanted === 'finished' && hasOverlap(rotation)
  return isFinishing ? stageToFinish(rotation, command) : stageToContinue(rotation, command)
}

/** Returns the objection to pods, which --force may overrule. */
async function checkAccess({ context, controlPlanes }: RotationRun, discovery: Discovery, outline: Outline) {
  const names = namesOf(outline.cas)
  await requireAllControlPlanes(controlPlanes, discovery, names)
  const byPod = namesReachedByPod(context, [
    ...controlPlanes.members,
    ...(names.includes('ca') ? discovery.workers : []),
  ])
  if (!hasOverlap(outline)) refuseCompromisedByPod(byPod)
  return objectionToPods(outline, byPod)
}

/** Returns what to record, so that later runs need no --force for it. */
function acceptPods({ context, options }: RotationRun, objection: InputError | undefined): { acceptsPods?: true } {
  if (!objection) return {}
  if (!options.force) throw objection
  context.progress.warn(objection.message)
  return { acceptsPods: true }
}

function warn({ context }: RotationRun, warning: string | undefined): void {
  if (warning) context.progress.warn(warning)
}

async function preview(run: RotationRun, outline: Outline, lifetimeMs?: number): Promise<RotateResult> {
  // With no targets, a pass only finds the nodes that would fail.
  await run.pass(namesOf(outline.cas).includes('ca') ? undefined : 'control-plane', [])
  return { run, plan: plannedSteps(outline, lifetimeMs) }
}

async function advance(run: RotationRun, rotation: ClusterRotation, stage: RotationStage): Promise<RotateResult> {
  // A killed run may have reached only some control planes, and another may have joined since.
  await run.save(rotation)
  const error = await runFrom(run, rotation, stage).then(() => undefined, asCertletError)
  return withNotices(run, rotation, error)
}

async function runFrom(run: RotationRun, rotation: ClusterRotation, stage: RotationStage): Promise<void> {
  // The last pass needs no kept key, and a killed run may have deleted them.
  if (!rotation.clientsRefused && stage !== 'withdrawing')
    await distributeKeys(run.controlPlanes.members, rotation.cas, {
      compromised: !hasOverlap(rotation),
      aborting: stage === 'reverting',
    })
  if (stage === 'retiring' && rotation.stage !== stage) {
    // --force may skip workers, but a control plane that drops a CA must find the others off it.
    run.announce('Checking that all is issued from the new CAs')
    if (!(await run.pass(run.dependents.length > 0 ? undefined : 'control-plane')).canGoOn) return
  }
  await runStages(new ClusterCaSteps(run), rotation, stage)
}

async function withNotices(run: RotationRun, rotation: ClusterRotation, error?: CertletError): Promise<RotateResult> {
  const failure = await addNotices(run, rotation).then(() => undefined, asCertletError)
  return { run, error: error ?? failure }
}
