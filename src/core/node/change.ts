import { setTimeout as sleep } from 'node:timers/promises'
import { SECOND } from '../../lib/duration.js'
import { asCertletError, CertletError } from '../../lib/errors.js'
import type { Applied, ApplyOptions } from './apply-change.js'
import { type Watched, watchUnits } from './unit-watch.js'

/** What a commit left behind. */
export type Commitment =
  /** In effect, and waiting for proof. */
  | { state: 'live' }
  /** On the disk, and in effect from the next start. */
  | { state: 'staged' }
  /** Not taken; the node went back by itself. */
  | { state: 'reverted'; cause: CertletError }
  /** The line broke, so nobody knows. */
  | { state: 'unknown'; cause: CertletError }

/** One change to one node. Making the object is the planning, and writes nothing. */
export interface Change<Proof> {
  /** What it would do, for a dry run. */
  readonly plan: readonly string[]
  /** Goes into the journal, so that a resumed run can tell whether the node has this change. */
  readonly mark: string
  /** Read once the change is live, so it may depend on what the commit did. */
  readonly watched?: Watched | undefined
  /** The kubelet was down beforehand, so a failure takes nothing more from the cluster. */
  readonly wasDown?: boolean | undefined
  /** Throws only if the node is as it was. A script that is given `settle_seconds` can watch and undo by itself. */
  commit(settleSeconds?: number): Promise<Commitment>
  prove(): Promise<Proof>
  undo(): Promise<void>
  proveUndone(): Promise<void>
  /** Gives up the way back, once the change is proven. */
  conclude?(): Promise<void>
}

export type { Applied }

type Watcher = ApplyOptions

/** Commit, prove, settle; and where that fails, undo and prove that too. */
export async function applyChange<Proof>(change: Change<Proof>, watcher: Watcher): Promise<Applied<Proof>> {
  const { settleMs = 0 } = watcher
  watcher.step('installing')
  const commitment = await change.commit(Math.floor(settleMs / SECOND))
  if (commitment.state === 'staged') return commitment
  if (commitment.state === 'unknown') return { state: 'unsure', error: commitment.cause }
  if (commitment.state === 'reverted') return confirmUndone(change, commitment.cause, watcher)
  let proof: Proof
  try {
    watcher.step('proving')
    proof = await change.prove()
    // A service can start well and die seconds later.
    if (!(await watch(change, watcher))) return { state: 'proven', proof, cutShort: true }
    if ((await watcher.settle?.()) || settleMs > 0) proof = await change.prove()
  } catch (error) {
    watcher.step('undoing')
    return confirmUndone(change, asCertletError(error), watcher, () => change.undo())
  }
  try {
    await change.conclude?.()
    return { state: 'proven', proof }
  } catch (error) {
    return { state: 'unsure', error: asCertletError(error) }
  }
}

/** False if it was cut short. */
async function watch({ watched }: Change<unknown>, watcher: Watcher): Promise<boolean> {
  const { settleMs } = watcher
  if (!settleMs) return true
  watcher.step('settling')
  if (watched?.units.length) return watchUnits(watched, settleMs, watcher.interrupt)
  return sleep(settleMs, true, { signal: watcher.interrupt }).catch(() => false)
}

async function confirmUndone<Proof>(
  change: Change<Proof>,
  cause: CertletError,
  watcher: Watcher,
  undo?: () => Promise<void>,
): Promise<Applied<Proof>> {
  try {
    await undo?.()
    await change.proveUndone()
    // What dies after each start may do so on the earlier files too, and then the next node must not be tried.
    if (cause.code === 'did-not-settle') await watch(change, watcher)
    return { state: 'undone', error: cause }
  } catch (error) {
    const message = `${cause.message}; going back is not proven either: ${asCertletError(error).message}`
    const hint = "Look at this node now: certlet certs status NAME, and the kubelet's log there."
    return { state: 'unsure', error: new CertletError('undo-unproven', message, hint, { cause: error }) }
  }
}
