// What to do about a change that an earlier run neither confirmed nor reverted.
import type { Context } from '../../../core/context/context.js'
import { asCertletError, type CertletError } from '../../../lib/errors.js'
import { onNode } from '../errors.js'
import { discardBackupsChange, resumedChange } from './change.js'
import { editManifest } from './edit-manifest.js'
import type { ApiServer } from './inspect.js'
import { Manifest } from './manifest.js'
import { type ControlPlaneNode, type FilePlanner, type Survey, surveyControlPlanes } from './survey.js'
import { applyToControlPlane, failureOf, type RestartOptions } from './update.js'

interface RecoveredSurvey extends Survey {
  /** One for each change that was reverted. */
  notices: string[]
  /** Why a change could not be ended. */
  error?: CertletError
}

const hasUnfinishedChange = ({ server }: ControlPlaneNode): boolean =>
  server.unfinished !== undefined || server.backup !== undefined

/** Surveys the control planes, once their unfinished changes are ended. */
export async function recoverAndSurvey(
  context: Context,
  planFiles: FilePlanner,
  options: RestartOptions,
): Promise<RecoveredSurvey> {
  const survey = (): Promise<Survey> => surveyControlPlanes(context, planFiles, options.timeoutMs)
  const first = await survey()
  if (!first.controlPlanes.some(hasUnfinishedChange)) return { ...first, notices: [] }
  const outcome = await endUnfinishedChanges(context, first.controlPlanes, options).then(
    (notices) => ({ notices }),
    (error: unknown) => ({ notices: [], error: asCertletError(error) }),
  )
  return { ...(await survey()), ...outcome }
}

/** Returns a notice for each change that it reverted. */
export async function endUnfinishedChanges(
  context: Context,
  controlPlanes: readonly ControlPlaneNode[],
  options: RestartOptions,
): Promise<string[]> {
  const notices: string[] = []
  for (const controlPlane of controlPlanes.filter(hasUnfinishedChange)) {
    const { spec, server, ready } = controlPlane
    const earlier = manifestToRestore(server)
    // While the API server is down, a backup that certlet cannot use may still help the operator.
    if (!earlier && !ready) continue
    const situation = ready
      ? 'an earlier run left a change unfinished'
      : 'its API server was down after a failed change'
    if (context.dryRun) {
      const plan = ready ? 'that would first be confirmed or reverted' : 'the earlier manifest would first be put back'
      if (earlier) notices.push(`${spec.name}: ${situation}, so ${plan}`)
      continue
    }
    const applied = await applyToControlPlane(context, controlPlane, options, (target) =>
      earlier ? resumedChange(target, earlier, !ready) : discardBackupsChange(target),
    )
    const failure = failureOf(applied)
    if (!failure) continue
    // A change that has just failed its proof would fail again, at the cost of two more restarts.
    const failedProof = ready && ['api-server-unproven', 'did-not-settle'].includes(failure.code)
    if (applied.state !== 'undone' || failedProof) throw onNode(spec.name, failure)
    notices.push(`${spec.name}: ${situation}, so the earlier manifest was put back`)
  }
  return notices
}

/** Undefined if the change was proven, or if more than certlet's own lines have changed since, as in an upgrade. */
function manifestToRestore({ manifest, backup, unfinished }: ApiServer): Manifest | undefined {
  if (unfinished?.state === 'confirming') return undefined
  if (backup === undefined) return manifest
  try {
    const earlier = new Manifest(backup)
    return editManifest(manifest, '', '').text === editManifest(earlier, '', '').text ? earlier : undefined
  } catch {
    return undefined
  }
}
