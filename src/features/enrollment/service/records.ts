import {
  type CredentialLog,
  renewalCredentialId,
  renewalCredentialIds,
  revokeCredentialsOf,
} from '../../../core/folder/credentials.js'
import type { Enrollments } from '../../../core/folder/enrollments.js'
import type { ClusterFolder } from '../../../core/folder/folder.js'
import { withFolderLock } from '../../../core/folder/lock/folder-lock.js'
import type { IssuedToAgent, NodeSpec, NodeState } from '../../../core/folder/model.js'
import { Refusal } from '../../../core/service/http.js'
import type { LiveFolder } from '../../../core/service/live-folder.js'

export interface OneTimeUse {
  /** The credential's. */
  id: string
  /** The hashes of the keys that are to be certified, the serving key's first. */
  keys(): string[]
}

/** What one decision leaves in the folder. */
export interface Entry {
  node: string
  /** A node for certlet.yaml. */
  add?: NodeSpec | undefined
  /** Whether the node passes to its agent. */
  takeOver?: boolean
  once?: OneTimeUse | undefined
  /** The certificate whose key asked. */
  by?: IssuedToAgent
  issued?: IssuedToAgent
  memory: NodeState
}

interface Waiter extends Entry {
  refuse(error: unknown): void
}

/** Writes decisions down. Those that arrive during one write share the next: one lock, and one sync for each file. */
export class Records {
  readonly #credentials: CredentialLog
  #next: { waiters: Waiter[]; written: Promise<void> } | undefined

  constructor(
    private readonly live: LiveFolder,
    private readonly enrollments: Enrollments,
  ) {
    this.#credentials = enrollments.credentials
  }

  refuseSpent(folder: ClusterFolder, node: string, once: OneTimeUse | undefined): void {
    this.#credentials.refresh()
    if (once && this.#isSpent(folder, node, once)) throw this.#spent(node, once.id)
  }

  /** An answer may be lost, so the same keys may ask again until the node confirms, is replaced or is removed. */
  #isSpent({ state: memory }: ClusterFolder, node: string, { id, keys }: OneTimeUse): boolean {
    if (!this.#credentials.endingOf(id)) return false
    const use = this.#credentials.repeatableUse(id)
    if (!use || use.keys !== keys().join() || this.#credentials.removedAt(node) >= use.at) return true
    const pending = memory.get(node).enrollment?.pending
    if (pending && pending.key === keys()[0]) return this.isRevoked(pending)
    // The service may have died between spending the credential and recording the key.
    return memory.changedAt(node, 'enrollment') >= use.at
  }

  /** A restore or a revert in git can bring back the record of a key that was replaced, or whose node was removed. */
  isRevoked(certificate: IssuedToAgent): boolean {
    return this.#credentials.refresh().endingOf(renewalCredentialId(certificate)) !== undefined
  }

  /** Durable once it resolves. A node may have only one entry on its way. */
  commit(entry: Entry): Promise<void> {
    this.#next ??= this.#startBatch()
    const { waiters, written } = this.#next
    return new Promise((resolve, refuse) => {
      waiters.push({ ...entry, refuse })
      written.then(resolve, refuse)
    })
  }

  #startBatch(): { waiters: Waiter[]; written: Promise<void> } {
    const waiters: Waiter[] = []
    const close = (): void => {
      if (this.#next?.waiters === waiters) this.#next = undefined
    }
    const written = withFolderLock(this.live.dir, async () => {
      const { folder } = await this.live.current()
      close()
      await this.#write(folder, await editInventory(folder, this.#stillGood(folder, waiters)))
    }).finally(close)
    return { waiters, written }
  }

  /** Another process may have revoked a token or removed a node since the decision. Under the lock it cannot. */
  #stillGood(folder: ClusterFolder, waiters: readonly Waiter[]): Waiter[] {
    this.#credentials.refresh()
    folder.state.refresh()
    const spending = new Set<string>()
    return waiters.filter(({ node, add, once, by, refuse }) => {
      if (once && (this.#isSpent(folder, node, once) || spending.has(once.id))) refuse(this.#spent(node, once.id))
      else if (!folder.find(node) === !add || (by && this.#credentials.endingOf(renewalCredentialId(by))))
        refuse(changedMeanwhile(node))
      else return once === undefined || spending.add(once.id)
      return false
    })
  }

  /** In this order a failure burns no credential needlessly, and never leaves a key that can renew beside a good one. */
  async #write(folder: ClusterFolder, entries: readonly Entry[]): Promise<void> {
    await folder.ledger.record(
      ...entries.flatMap(({ node, issued }) => {
        if (!issued) return []
        const { key: _, ...certificate } = issued
        return [{ node, ...certificate }]
      }),
    )
    const spent = entries.flatMap(({ node, once }) => (once ? { id: once.id, node, keys: once.keys().join() } : []))
    await this.#credentials.end('used', spent)
    const replaced = entries.flatMap(({ node, memory }) => {
      const kept = renewalCredentialIds(memory)
      return renewalCredentialIds(folder.state.get(node)).flatMap((id) => (kept.includes(id) ? [] : { id, node }))
    })
    await this.#credentials.end('revoked', replaced)
    const copies = entries.map(({ node, memory }) => {
      return { node, entry: folder.find(node), memory, after: folder.state.changedAt(node, 'enrollment') }
    })
    await this.enrollments.copies.save(copies)
    await folder.state.updateAll(new Map(entries.map(({ node, memory }) => [node, memory])))
  }

  #spent(node: string, once: string): Refusal {
    const ending = this.#credentials.endingOf(once) ?? 'used'
    const message = `this credential serves only once, and has been ${ending}`
    return new Refusal(403, `credential-${ending}`, message, `Enroll with a new token: certlet token create ${node}`)
  }
}

/** Returns those that may go on: a certlet.yaml that cannot be written stops only those that need it. */
async function editInventory(folder: ClusterFolder, waiters: Waiter[]): Promise<Waiter[]> {
  const editing = waiters.filter(({ add, takeOver }) => add || takeOver)
  if (editing.length === 0) return waiters
  const added = editing.flatMap(({ add }) => add ?? [])
  const passing = new Set(editing.map(({ node }) => node))
  try {
    // An entry that was deleted by hand leaves its key behind.
    const left = added.map(({ name }) => name).filter((name) => folder.state.get(name).enrollment)
    if (left.length > 0) await revokeCredentialsOf(folder.dir, left, { stays: true })
    if (added.length > 0) await folder.state.forget(added.map(({ name }) => name))
    await folder.editNodes((nodes) => [
      ...nodes.map((node): NodeSpec => (passing.has(node.name) ? { ...node, managedBy: 'agent' } : node)),
      ...added,
    ])
    return waiters
  } catch (error) {
    for (const { refuse } of editing) refuse(error)
    return waiters.filter(({ node }) => !passing.has(node))
  }
}

export function changedMeanwhile(node: string): Refusal {
  return new Refusal(409, 'changed-meanwhile', `the entry of ${node} has just changed`, 'Run the command again.')
}
