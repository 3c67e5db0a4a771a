import { renewalCredentialId, renewalCredentialIds } from '../../../core/folder/credentials.js'
import { type Enrollments, revokeCredentialsOf } from '../../../core/folder/enrollments.js'
import type { ClusterFolder } from '../../../core/folder/folder.js'
import { withFolderLock } from '../../../core/folder/lock/folder-lock.js'
import type { IssuedToAgent, NodeSpec, NodeState } from '../../../core/folder/model.js'
import { forbidden, Refusal } from '../../../core/service/http.js'
import type { LiveFolder } from '../../../core/service/live-folder.js'
import { namesOf } from '../../../lib/collections.js'

export interface OneTimeUse {
  /** The credential's ID. */
  id: string
  /** The hashes of the keys that are to be certified, the serving key's first. */
  keys(): string[]
}

/** What one request changes in the folder. */
interface RecordUpdate {
  node: string
  /** A node to add to certlet.yaml. */
  add?: NodeSpec | undefined
  /** Whether to set the node's `managedBy` to agent. */
  takeOver?: boolean
  once?: OneTimeUse | undefined
  /** The certificate whose key signed the request. */
  by?: IssuedToAgent
  issued?: IssuedToAgent
  state: NodeState
}

interface QueuedUpdate extends RecordUpdate {
  refuse(error: unknown): void
}

/** Writes to the folder in batches. Updates that arrive during one write share the next lock and sync. */
export class RecordWriter {
  readonly #credentials: Enrollments['credentials']
  #next: { batch: QueuedUpdate[]; written: Promise<void> } | undefined

  constructor(
    private readonly live: LiveFolder,
    private readonly enrollments: Enrollments,
  ) {
    this.#credentials = enrollments.credentials
  }

  refuseSpent(folder: ClusterFolder, node: string, once: OneTimeUse | undefined): void {
    this.#credentials.refresh()
    if (once && this.#isSpent(folder, node, once)) throw this.#spentRefusal(node, once.id)
  }

  /** A response may be lost, so the same keys may ask again until the node confirms, is replaced or is removed. */
  #isSpent({ state }: ClusterFolder, node: string, { id, keys }: OneTimeUse): boolean {
    if (!this.#credentials.endingOf(id)) return false
    const use = this.#credentials.repeatableUse(id)
    if (!use || use.keys !== keys().join() || this.#credentials.removedAt(node) >= use.at) return true
    const pending = state.get(node).enrollment?.pending
    if (pending && pending.key === keys()[0]) return this.isRevoked(pending)
    // The service may have died between spending the credential and recording the key.
    return state.changedAt(node, 'enrollment') >= use.at
  }

  /** A restore or a revert in git can bring back the record of a key that was replaced, or whose node was removed. */
  isRevoked(certificate: IssuedToAgent): boolean {
    return this.#credentials.refresh().endingOf(renewalCredentialId(certificate)) !== undefined
  }

  /** The update is on disk once this resolves. A node may have only one update in flight. */
  commit(update: RecordUpdate): Promise<void> {
    this.#next ??= this.#startBatch()
    const { batch, written } = this.#next
    return new Promise((resolve, refuse) => {
      batch.push({ ...update, refuse })
      written.then(resolve, refuse)
    })
  }

  #startBatch(): { batch: QueuedUpdate[]; written: Promise<void> } {
    const batch: QueuedUpdate[] = []
    const close = (): void => {
      if (this.#next?.batch === batch) this.#next = undefined
    }
    const written = withFolderLock(this.live.dir, async () => {
      const { folder } = await this.live.current()
      close()
      await this.#write(folder, await editInventory(folder, this.#stillValid(folder, batch)))
    }).finally(close)
    return { batch, written }
  }

  /** Another process may have revoked a token or removed a node since the decision. Under the lock it cannot. */
  #stillValid(folder: ClusterFolder, batch: readonly QueuedUpdate[]): QueuedUpdate[] {
    this.#credentials.refresh()
    folder.state.refresh()
    const spending = new Set<string>()
    const refusalOf = ({ node, add, once, by }: RecordUpdate): Refusal | undefined => {
      if (once && (this.#isSpent(folder, node, once) || spending.has(once.id))) return this.#spentRefusal(node, once.id)
      const entryChanged = folder.find(node) ? add !== undefined : add === undefined
      if (entryChanged || (by && this.#credentials.endingOf(renewalCredentialId(by)))) return changedMeanwhile(node)
      if (once) spending.add(once.id)
      return undefined
    }
    return batch.filter((update) => {
      const refusal = refusalOf(update)
      if (refusal) update.refuse(refusal)
      return !refusal
    })
  }

  /** In this order, a failure never wastes a credential, and never leaves a replaced key able to renew. */
  async #write(folder: ClusterFolder, updates: readonly RecordUpdate[]): Promise<void> {
    await folder.ledger.record(...updates.flatMap(({ node, issued }) => (issued ? toLedgerEntry(node, issued) : [])))
    const spent = updates.flatMap(({ node, once }) => (once ? { id: once.id, node, keys: once.keys().join() } : []))
    await this.#credentials.end('used', spent)
    const replaced = updates.flatMap(({ node, state }) => {
      const kept = renewalCredentialIds(state)
      return renewalCredentialIds(folder.state.get(node)).flatMap((id) => (kept.includes(id) ? [] : { id, node }))
    })
    await this.#credentials.end('revoked', replaced)
    const states = new Map(updates.map(({ node, state }) => [node, state]))
    await saveCopies(this.enrollments, folder, states)
    await folder.state.updateAll(states)
  }

  #spentRefusal(node: string, once: string): Refusal {
    const ending = this.#credentials.endingOf(once) ?? 'used'
    const message = `this credential works only once, and has been ${ending}`
    return forbidden(`credential-${ending}`, message, `Enroll with a new token: certlet token create ${node}`)
  }
}

const toLedgerEntry = (node: string, { key: _, ...certificate }: IssuedToAgent) => ({ node, ...certificate })

/** Returns the updates that may proceed. If certlet.yaml cannot be written, only those that change it fail. */
async function editInventory(folder: ClusterFolder, batch: QueuedUpdate[]): Promise<QueuedUpdate[]> {
  const editing = batch.filter(({ add, takeOver }) => add || takeOver)
  if (editing.length === 0) return batch
  const added = editing.flatMap(({ add }) => add ?? [])
  const edited = new Set(editing.map(({ node }) => node))
  try {
    // An entry that was deleted by hand leaves its key behind.
    const stale = namesOf(added).filter((name) => folder.state.get(name).enrollment)
    if (stale.length > 0) await revokeCredentialsOf(folder.dir, stale, { stays: true })
    if (added.length > 0) await folder.state.forget(namesOf(added))
    await folder.editNodes((nodes) => [
      ...nodes.map((node): NodeSpec => (edited.has(node.name) ? { ...node, managedBy: 'agent' } : node)),
      ...added,
    ])
    return batch
  } catch (error) {
    for (const { refuse } of editing) refuse(error)
    return batch.filter(({ node }) => !edited.has(node))
  }
}

/** Saves local copies of these nodes' records. The caller holds the folder's lock. */
export function saveCopies(
  { copies }: Enrollments,
  folder: ClusterFolder,
  states: Map<string, NodeState>,
): Promise<void> {
  return copies.save(
    [...states].map(([node, memory]) => {
      return { node, entry: folder.find(node), memory, after: folder.state.changedAt(node, 'enrollment') }
    }),
  )
}

export function changedMeanwhile(node: string): Refusal {
  return new Refusal(409, 'changed-meanwhile', `the entry of ${node} has just changed`, 'Run the command again.')
}
