import { asksSigner, hasLogin, isRotatedHere, managerOf } from '../cluster/managers.js'
import type { NodeSpec } from '../cluster/model.js'
import { CertletError } from '../errors.js'
import { listed } from '../text.js'
import { Agenda, type AgendaOptions } from './agenda.js'
import { examineUnrecorded, isWhole, type Unrecorded } from './coverage.js'
import type { RenewOptions } from './decide.js'
import { stewardOf } from './managed/steward.js'
import { renewalWork } from './renewal-work.js'
import type { RunReport } from './result.js'
import { type RolloutOptions, rollOut } from './roll-out.js'
import type { Run } from './run.js'
import { type Finding, status } from './status.js'
import { refreshMirror } from './trust/mirror.js'

export interface RotateOptions extends RenewOptions, RolloutOptions, AgendaOptions {
  ifNeeded: boolean
  /** Have the kubelets that a signer serves ask it anew. */
  includeSigner?: boolean
}

const passOver = (spec: NodeSpec): string =>
  `its ${managerOf(spec)} renews it; to do so now, ${stewardOf(spec)?.replace.replace(/\bNAME\b/, spec.name)}`

export async function rotate(run: Run, given: RotateOptions): Promise<RunReport> {
  // A resumed run takes the flag from the journal.
  const takes = given.includeSigner || given.resume ? hasLogin : isRotatedHere
  const agenda = new Agenda(
    run,
    'certs rotate',
    { ...given, takes },
    {
      'include-signer': given.includeSigner === true,
      'if-needed': given.ifNeeded,
      'no-restart': !given.restart,
      force: given.force,
      'replace-ca': given.replaceCa,
    },
  )
  const { 'if-needed': ifNeeded, 'no-restart': noRestart, force, 'replace-ca': replaceCa } = agenda.flags
  await run.refuseSharedTargets(agenda.specs)
  const onlyIfNeeded = ifNeeded ? { onUpgrade: true, leaveInstalled: !force } : undefined
  const work = await renewalWork(run, agenda, { ...given, restart: !noRestart, force, replaceCa }, { onlyIfNeeded })
  const report = await rollOut(run, agenda, given, {
    work: async (node, visit) =>
      asksSigner(node.spec) && !agenda.flags['include-signer']
        ? { name: node.spec.name, outcome: 'skipped', detail: passOver(node.spec) }
        : work(node, visit),
    passOver,
    canary: !noRestart,
  })
  await refreshMirror(run, { force })
  if (!isWhole(given) || report.stopped) return report
  const { signed, unknownNodes, clusterError } = await examineUnrecorded(run)
  if (ifNeeded) await checkSelfRenewing(run, agenda.specs, signed)
  // A plain rotation needs no API. A timer's run must not lose it unnoticed.
  return { ...report, coverage: { unknownNodes, unseenNodes: [], clusterError: ifNeeded ? clusterError : undefined } }
}

/** A timer's run is the only check that many clusters get, so it also looks at the nodes that it leaves to others. */
async function checkSelfRenewing(
  run: Run,
  served: readonly NodeSpec[],
  unrecorded: Unrecorded['signed'],
): Promise<void> {
  const done = new Set(served)
  const names = run.folder.nodes.filter((spec) => !done.has(spec) && !isRotatedHere(spec)).map(({ name }) => name)
  const recorded = names.length > 0 ? (await status(run, { names, role: undefined })).nodes : []
  const failing = [...recorded, ...unrecorded].filter(isFailing).map(({ name, status }) => `${name} (${status})`)
  if (failing.length === 0) return
  const cause = `nodes that an agent or the signer renews are not ok: ${listed(failing, 20)}`
  run.options.progress.fail(new CertletError('not-renewed', cause, 'See what each needs: certlet certs status'))
}

/** Such a node may be out of this machine's reach, or yet to be built. One with a remedy had enrolled before. */
function isFailing({ status, remedy }: Finding): boolean {
  return status === 'not-enrolled' ? remedy !== undefined : status !== 'ok' && status !== 'unreachable'
}
