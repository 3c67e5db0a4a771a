import { isDeepStrictEqual } from 'node:util'
import type { Certificate } from '../../lib/x509/certificate.js'
import { CredentialLog, renewalCredentialIds } from './credentials.js'
import { EnrollmentCopies, type EnrollmentCopy } from './enrollment-copies.js'
import type { NodeState } from './model.js'
import type { NodeStateStore } from './node-state.js'

/** Detects where git or a restore has set back the folder's records of enrolled nodes. */
export class Enrollments {
  readonly credentials: CredentialLog
  readonly copies: EnrollmentCopies

  constructor(
    dir: string,
    private readonly memory: NodeStateStore,
  ) {
    this.credentials = new CredentialLog(dir).refresh()
    this.copies = new EnrollmentCopies(dir).refresh()
  }

  /** Whether the node has enrolled, and none of its keys may renew. */
  isRevoked(memory: NodeState): boolean {
    const rights = renewalCredentialIds(memory)
    return rights.length > 0 && rights.every((id) => this.credentials.endingOf(id))
  }

  /** Whether the node was removed, and the folder's records of it predate the removal. */
  isBackFromRemoval(node: string): boolean {
    const changed = Math.max(this.memory.changedAt(node, 'enrollment'), this.memory.changedAt(node, 'pin'))
    return this.credentials.removedAt(node) > changed
  }

  /** Which of the two has the later record of the node. Undefined if they agree. */
  laterOf(node: string): 'folder' | 'copy' | undefined {
    const copy = this.copies.get(node)
    if (isDeepStrictEqual(asStored(copy?.memory.enrollment), asStored(this.memory.get(node).enrollment)))
      return undefined
    return copy && Date.parse(copy.at) > this.memory.changedAt(node, 'enrollment') ? 'copy' : 'folder'
  }

  /** The record that the folder has lost, if it is still valid. */
  lost(node: string, cas: readonly Certificate[]): EnrollmentCopy | undefined {
    const copy = this.laterOf(node) === 'copy' ? this.copies.get(node) : undefined
    const { current, pending } = copy?.memory.enrollment ?? {}
    // Another git branch may be for another cluster, with a node of the same name.
    const isOwn = [current, pending].some((issued) => cas.some(({ fingerprint }) => fingerprint === issued?.issuer))
    return copy && isOwn && !this.isRevoked(copy.memory) ? copy : undefined
  }
}

/** The value as it would be read back from JSON. */
const asStored = (value: object | undefined): unknown => value && JSON.parse(JSON.stringify(value))
