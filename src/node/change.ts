import { asCertletError, CertletError } from '../errors.js'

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
  /** Throws only if the node is as it was. */
  commit(): Promise<Commitment>
  prove(): Promise<Proof>
  undo(): Promise<void>
  proveUndone(): Promise<void>
  /** Gives up the way back, once the change is proven. */
  conclude?(): Promise<void>
}

export type Applied<Proof> =
  | { state: 'proven'; proof: Proof }
  | { state: 'staged' }
  | { state: 'undone'; error: CertletError }
  | { state: 'unsure'; error: CertletError }

export interface Watcher {
  step(doing: string): void
  /** Waits while a proven node settles. Says whether any time passed. */
  settle(): Promise<boolean>
}

/** Commit, prove, settle; and where that fails, undo and prove that too. */
export async function applyChange<Proof>(change: Change<Proof>, watcher: Watcher): Promise<Applied<Proof>> {
  watcher.step('installing')
  const commitment = await change.commit()
  if (commitment.state === 'staged') return commitment
  if (commitment.state === 'unknown') return { state: 'unsure', error: commitment.cause }
  if (commitment.state === 'reverted') return confirmUndone(change, commitment.cause)
  let proof: Proof
  try {
    watcher.step('proving')
    proof = await change.prove()
    // A service can start well and die seconds later.
    if (await watcher.settle()) proof = await change.prove()
  } catch (error) {
    watcher.step('undoing')
    return confirmUndone(change, asCertletError(error), () => change.undo())
  }
  try {
    await change.conclude?.()
    return { state: 'proven', proof }
  } catch (error) {
    return { state: 'unsure', error: asCertletError(error) }
  }
}

async function confirmUndone<Proof>(
  change: Change<Proof>,
  cause: CertletError,
  undo?: () => Promise<void>,
): Promise<Applied<Proof>> {
  try {
    await undo?.()
    await change.proveUndone()
    return { state: 'undone', error: cause }
  } catch (error) {
    const message = `${cause.message}; going back is not proven either: ${asCertletError(error).message}`
    const hint = "Look at this node now: certlet certs status NAME, and the kubelet's log there."
    return { state: 'unsure', error: new CertletError('undo-unproven', message, hint, { cause: error }) }
  }
}
