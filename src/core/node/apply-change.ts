// The one lifecycle of a change to a node: apply, prove, watch, and then confirm or revert.
import { setTimeout as sleep } from 'node:timers/promises'
import { formatDuration, SECOND } from '../../lib/duration.js'
import { asCertletError, CertletError, messageOf } from '../../lib/errors.js'
import { READ_THE_LOG } from './last-restart.js'
import { isCutOff, type RemoteNode } from './remote-node.js'
import { lastLine, ScriptError } from './reply.js'
import { type Transaction, TransactionClient, type TransactionReport } from './transaction.js'
import { didNotSettle, watchUnits } from './unit-watch.js'

/** Why a node reverted, as the shell function that failed said it. */
export interface Failure {
  trouble: string
  unit: string
  output: string
  /** What the shell functions have saved. */
  values: TransactionReport['values']
}

export type StuckFile = NonNullable<TransactionReport['stuck']> & { cause: CertletError }

/** One change to one node. Making the object is the planning, and writes nothing. */
export interface Change<Proof> {
  readonly node: RemoteNode
  /** What it would do, for a dry run. */
  readonly plan: readonly string[]
  /** Goes into the journal, so that a resumed run can tell whether the node has this change. */
  readonly mark: string
  /** The kubelet was down beforehand, so a failure takes nothing more from the cluster. */
  readonly wasDown?: boolean | undefined
  /** The command that shows the node's state, for hints. By default `certlet certs status NAME`. */
  readonly statusCommand?: string
  readonly transaction: Transaction
  /** It will probably restart nothing, so it need not go alone as the first restart of a rollout does. */
  readonly expectsReload?: boolean | undefined
  /** Takes a baseline for the proofs. It may refuse the change. */
  beforeApply?(): Promise<void>
  prove(report: TransactionReport): Promise<Proof>
  /** Asked after the first proof. If it took effect with no restart, there is nothing to watch or wait for. */
  restartedNothing?(report: TransactionReport): boolean
  proveReverted(report: TransactionReport): Promise<void>
  /** The error for a failure of the change's own shell functions. */
  explain?(failure: Failure): CertletError | undefined
  /** The error for a file that could not be put back. Its backup stays. */
  stuck(file: StuckFile): CertletError
}

type Outcome<Proof> =
  /** With `cutShort`, an interrupt came before the end of the settling time, and the backups stay. */
  | { state: 'proven'; proof: Proof; cutShort?: boolean; restartedNothing?: boolean }
  /** On the disk, and in effect from the next start. */
  | { state: 'staged' }
  /** Reverted, and the earlier state is proven. */
  | { state: 'undone'; error: CertletError }
  | { state: 'unsure'; error: CertletError }

export type Applied<Proof> = Outcome<Proof> & { report?: TransactionReport }

interface ApplyOptions {
  step(doing: string): void
  /** For how long the restarted units must keep their processes. */
  settleMs?: number
  interrupt?: AbortSignal
  /** Called when a restart is proven, before the watch. */
  onRestarted?(): void
  /** Called as soon as the change has failed. The revert and its proof come later. */
  onFailure?(): void
  /** Called when the earlier state is proven again. */
  onReverted?(): void
  /** Any further wait, as for the node's pods. Says whether any time passed. */
  settle?(): Promise<boolean>
}

/** Throws only if the node is as it was. */
export async function applyChange<Proof>(change: Change<Proof>, options: ApplyOptions): Promise<Applied<Proof>> {
  const client = new TransactionClient(change.node, change.transaction)
  const { settleMs = 0 } = options
  const { statusCommand = 'certlet certs status NAME' } = change
  options.step('installing')
  await change.beforeApply?.()
  let report: TransactionReport
  try {
    report = await client.apply(Math.floor(settleMs / SECOND))
  } catch (error) {
    if (!mayHaveApplied(error, change.transaction)) throw error
    return { state: 'unsure', error: outcomeUnknown(asCertletError(error), statusCommand) }
  }
  if (isReverted(report)) {
    options.onFailure?.()
    return afterRevert(report)
  }
  if (report.values.get('staged')) return confirm({ state: 'staged', report })

  let proof: Proof
  try {
    options.step('proving')
    proof = await change.prove(report)
    if (change.restartedNothing?.(report)) return confirm({ state: 'proven', proof, restartedNothing: true, report })
    options.onRestarted?.()
    // A service can start well and die seconds later. An earlier run's processes may rightly be gone.
    const instances = change.transaction.resumes ? undefined : report.values.get('instances')
    if (!(await watch(instances))) return { state: 'proven', proof, cutShort: true, report }
    if ((await options.settle?.()) || settleMs > 0) proof = await change.prove(report)
  } catch (thrown) {
    // An earlier run had begun to confirm it, so the backups are gone, and this run has changed nothing.
    if (report.state === 'confirmed') throw thrown
    const cause = asCertletError(thrown)
    options.onFailure?.()
    options.step('undoing')
    return client.revert().then(
      (reverted) => afterRevert(reverted, cause),
      (error: unknown) => ({ state: 'unsure', error: revertUnproven(cause, error, statusCommand), report }),
    )
  }
  return confirm({ state: 'proven', proof, report })

  /** False if it was cut short. */
  async function watch(instances: string | undefined): Promise<boolean> {
    if (settleMs === 0) return true
    options.step('settling')
    const units = change.transaction.watch ?? []
    if (instances || units.length > 0)
      return watchUnits({ node: change.node, units, instances }, settleMs, options.interrupt)
    return sleep(settleMs, true, { signal: options.interrupt }).catch(() => false)
  }

  async function confirm(success: Applied<Proof>): Promise<Applied<Proof>> {
    if (!client.needsConfirm) return success
    try {
      const confirmed = await client.confirm()
      return isReverted(confirmed) ? await afterRevert(confirmed) : success
    } catch (cause) {
      const message = `the change is made, but its backup could not be deleted: ${messageOf(cause)}`
      const error = new CertletError('backup-left', message, 'Run this again, which deletes it.', { cause })
      return { state: 'unsure', error, report }
    }
  }

  async function afterRevert(
    reverted: TransactionReport,
    cause = explainRevert(change, reverted, settleMs),
  ): Promise<Applied<Proof>> {
    const { stuck, values } = reverted
    if (stuck) return { state: 'unsure', error: change.stuck({ ...stuck, cause }), report: reverted }
    try {
      await change.proveReverted(reverted)
      options.onReverted?.()
      // What dies after each start may do so on the earlier files too, and then the next node must not be tried.
      if (cause.code === 'did-not-settle') await watch(values.get('instances'))
    } catch (error) {
      return { state: 'unsure', error: revertUnproven(cause, error, statusCommand), report: reverted }
    }
    // If this fails, only a record is left behind.
    if (client.needsConfirm) await client.acknowledgeRevert().catch(() => {})
    return { state: 'undone', error: cause, report: reverted }
  }
}

const isReverted = ({ state }: TransactionReport): boolean => state === 'reverted' || state === 'reverting'

/** A script refuses only before it changes anything. But one that was sent twice may be refused because of its own first run. */
function mayHaveApplied(error: unknown, { worksOnFullDisk = false }: Transaction): boolean {
  if (error instanceof ScriptError) return error.repeated && (error.code === 'busy' || worksOnFullDisk)
  return isCutOff(error) || (error instanceof CertletError && ['timeout', 'bad-reply'].includes(error.code))
}

function outcomeUnknown({ code, message }: CertletError, statusCommand: string): CertletError {
  const hint = `The node finishes or reverts the change by itself. To see which: ${statusCommand}, or run this again.`
  return new CertletError(code, `${message}, while the change was being applied`, hint)
}

function revertUnproven(cause: CertletError, error: unknown, statusCommand: string): CertletError {
  const message = `${cause.message}; the revert could not be proven either: ${messageOf(error)}`
  const hint = `Check this node now: run ${statusCommand}, and read the kubelet's log there.`
  return new CertletError('undo-unproven', message, hint, { cause: error })
}

function explainRevert(change: Change<unknown>, { values, output }: TransactionReport, settleMs: number): CertletError {
  const failure = { trouble: values.get('cause') ?? '', unit: values.get('cause_unit') ?? '', output, values }
  if (failure.trouble === 'exited') return didNotSettle(failure.unit, settleMs)
  if (failure.trouble === 'interrupted')
    return new CertletError('not-proven', 'the change was interrupted on the node', 'Run this again.')
  if (failure.trouble === 'cannot-write')
    return new CertletError('cannot-write', 'a file could not be written', 'Check df and mount on the node.')
  return change.explain?.(failure) ?? explainRestart(failure, change.node.options.timeoutMs)
}

/** Why restart_kubelet failed. */
function explainRestart({ trouble, output }: Failure, timeoutMs: number): CertletError {
  const within = `within ${formatDuration(timeoutMs)}`
  const printed = output && `: ${lastLine(output)}`
  const fixCommand = 'Set restartCommand in certlet.yaml to what restarts the kubelet on this node.'
  switch (trouble) {
    case 'restart-failed':
      return new CertletError('restart-failed', `the restart command failed${printed}`, fixCommand)
    case 'restart-hung':
      return new CertletError('restart-failed', `the restart command did not end ${within}`, READ_THE_LOG)
    case 'not-restarted':
      return new CertletError('restart-failed', 'the restart command did not restart the kubelet', fixCommand)
    default:
      return new CertletError('kubelet-not-back', `the kubelet's port was not back ${within}`, READ_THE_LOG)
  }
}
