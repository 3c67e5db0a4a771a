import { renewalCredentialIds } from '../../../core/folder/credentials.js'
import type { EnrollmentCopy, Enrollments } from '../../../core/folder/enrollments.js'
import type { ClusterFolder } from '../../../core/folder/folder.js'
import { withFolderLock } from '../../../core/folder/lock/folder-lock.js'
import type { NodeSpec } from '../../../core/folder/model.js'
import type { LiveFolder, Snapshot } from '../../../core/service/live-folder.js'
import { errorFields, type Log } from '../../../core/service/log.js'
import { saveCopies } from './records.js'

/** Restores records that git or a restore has set back, from the local copies. Keeps those copies up to date. */
export class RecordRepair {
  /** The nodes whose record may differ from its copy. */
  readonly #toCheck: Set<string>
  #running: Promise<void> | undefined

  constructor(
    private readonly live: LiveFolder,
    { state, nodes }: ClusterFolder,
    private readonly enrollments: Enrollments,
    private readonly log: Log,
  ) {
    this.#toCheck = new Set([...enrollments.copies.nodes, ...nodes.map(({ name }) => name)])
    state.watch((node) => this.#toCheck.add(node))
  }

  /** Returns undefined, without taking the lock, if nothing needs repair. */
  runIfNeeded(snapshot: Snapshot): Promise<void> | undefined {
    if (this.#running) return this.#running
    for (const node of this.#toCheck) if (!this.#needsRepair(snapshot, node)) this.#toCheck.delete(node)
    if (this.#toCheck.size === 0 && !this.enrollments.credentials.logsDiffer) return undefined
    this.#running = withFolderLock(this.live.dir, () => this.#repair()).finally(() => {
      this.#running = undefined
    })
    return this.#running
  }

  #needsRepair(snapshot: Snapshot, node: string): boolean {
    const later = this.enrollments.laterOf(node)
    return later === 'folder' || (later === 'copy' && this.enrollments.lost(node, snapshot.bundle) !== undefined)
  }

  async #repair(): Promise<void> {
    const snapshot = await this.live.current()
    const { folder } = snapshot
    const { credentials, copies } = this.enrollments
    folder.state.refresh()
    copies.refresh()
    await credentials.alignLogs()
    const toCheck = [...this.#toCheck]

    const outdated = toCheck.filter((node) => this.enrollments.laterOf(node) === 'folder')
    // A colleague who removed the node revoked only the keys that their checkout knew of.
    const removed = outdated.filter((node) => !folder.state.get(node).enrollment)
    const ids = removed.flatMap((node) =>
      renewalCredentialIds(copies.get(node)?.memory ?? {}).map((id) => ({ id, node })),
    )
    const stillValid = ids.filter(({ id }) => !credentials.endingOf(id))
    await credentials.end('revoked', stillValid)
    await saveCopies(this.enrollments, folder, new Map(outdated.map((node) => [node, folder.state.get(node)])))

    const lost = toCheck.flatMap((node) => this.enrollments.lost(node, snapshot.bundle) ?? [])
    if (lost.length === 0) return
    // A certlet.yaml that cannot be written must not stop the nodes that are in it.
    await restoreEntries(folder, lost).catch((error: unknown) =>
      this.log('error', 'entries-not-restored', errorFields(error)),
    )
    await folder.state.updateAll(new Map(lost.map(({ node, memory }) => [node, memory])))
    this.log('warn', 'records-restored', { count: lost.length, nodes: lost.slice(0, 100).map(({ node }) => node) })
  }
}

/** Restores an entry only if the node's enrollment was lost too. Otherwise the operator changed it on purpose. */
async function restoreEntries(folder: ClusterFolder, lost: readonly EnrollmentCopy[]): Promise<void> {
  const wanted = new Map<string, NodeSpec>()
  for (const { node, entry } of lost) {
    const present = folder.find(node)
    if (entry?.managedBy !== 'agent' || present?.managedBy === 'agent') continue
    if (!folder.state.get(node).enrollment?.current) wanted.set(node, { ...(present ?? entry), managedBy: 'agent' })
  }
  if (wanted.size === 0) return
  await folder.editNodes((nodes) => [
    ...new Map([...nodes.map((node) => [node.name, node] as const), ...wanted]).values(),
  ])
}
