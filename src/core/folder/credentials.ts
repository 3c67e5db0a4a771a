import * as z from 'zod/mini'
import { withFolderLock } from './lock/folder-lock.js'
import type { IssuedToAgent, NodeState } from './model.js'
import { AppendLog, LocalLog, STATE, timestamp } from './storage/append-log.js'

export const CREDENTIALS = `${STATE}/credentials.jsonl`

const common = { id: z.string(), node: z.string(), at: timestamp }
const record = z.discriminatedUnion('event', [
  z.object({ event: z.literal('created'), ...common, hash: z.string(), expiresAt: timestamp }),
  z.object({ event: z.enum(['used', 'revoked']), ...common, keys: z.optional(z.string()) }),
])
type CredentialEvent = z.infer<typeof record>
type EndEvent = Exclude<CredentialEvent, { event: 'created' }>

/** The credential ID under which a node's removal is recorded. */
export const removalOf = (node: string): string => `node:${node}`

export interface Token {
  id: string
  node: string
  /** SHA-256 of its secret, in hex. */
  hash: string
  /** ISO 8601, both. */
  createdAt: string
  expiresAt: string
}

type Ending = 'used' | 'revoked'
export type TokenStatus = Ending | 'expired' | 'valid'

/**
 * The log of tokens, used one-time credentials, certificates that may no longer renew, and removed nodes. No entry
 * undoes another, and each use or revocation is also in a local log. So no merge, reset or restore revives a
 * credential.
 */
export class CredentialLog {
  private readonly log: AppendLog<CredentialEvent>
  private readonly local: LocalLog<CredentialEvent>
  private readonly created = new Map<string, Token>()
  /** The latest use and the latest revocation, by the credential's ID. */
  private readonly endings = { used: new Map<string, EndEvent>(), revoked: new Map<string, EndEvent>() }
  /** Every use and revocation that either log has had, and the keys of those that each has now. */
  private readonly allEndings = new Map<string, EndEvent>()
  private readonly inFolderLog = new Set<string>()
  private readonly inLocalLog = new Set<string>()

  constructor(private readonly dir: string) {
    this.log = new AppendLog(dir, CREDENTIALS, record)
    this.local = new LocalLog(dir, 'credentials.jsonl', record)
  }

  /** Reads the entries added since the last call. Uses and revocations stay known even if the file is set back. */
  refresh(): this {
    const restart = (): void => {
      this.created.clear()
      this.inFolderLog.clear()
    }
    for (const entry of this.log.next(restart)) this.apply(entry, this.inFolderLog)
    for (const entry of this.local.next()) this.apply(entry, this.inLocalLog)
    return this
  }

  private apply(entry: CredentialEvent, inLog: Set<string>): void {
    const { id, node, at } = entry
    if (entry.event === 'created') {
      this.created.set(id, { id, node, hash: entry.hash, createdAt: at, expiresAt: entry.expiresAt })
      return
    }
    const known = this.endings[entry.event].get(id)
    if (!known || Date.parse(at) > Date.parse(known.at)) this.endings[entry.event].set(id, entry)
    const key = `${entry.event} ${id} ${at}`
    this.allEndings.set(key, entry)
    inLog.add(key)
  }

  get logsDiffer(): boolean {
    return Math.min(this.inFolderLog.size, this.inLocalLog.size) < this.allEndings.size
  }

  /** Adds to each log the uses and revocations that it lacks. The caller holds the folder's lock. */
  async alignLogs(): Promise<void> {
    if (!this.refresh().logsDiffer) return
    const missingFrom = (inLog: Set<string>) =>
      [...this.allEndings].flatMap(([key, end]) => (inLog.has(key) ? [] : end))
    const lost = missingFrom(this.inFolderLog)
    await this.local.append(missingFrom(this.inLocalLog))
    if (lost.length > 0) await this.log.append(lost)
    this.refresh()
  }

  get tokens(): Token[] {
    return [...this.created.values()]
  }

  token(id: string): Token | undefined {
    return this.created.get(id)
  }

  endingOf(id: string): Ending | undefined {
    if (this.endings.used.has(id)) return 'used'
    return this.endings.revoked.has(id) ? 'revoked' : undefined
  }

  /** The use of a credential, if the same keys may repeat the request. */
  repeatableUse(id: string): { keys: string; at: number } | undefined {
    const use = this.endings.used.get(id)
    return use?.keys && !this.endings.revoked.has(id) ? { keys: use.keys, at: Date.parse(use.at) } : undefined
  }

  /** When a node of this name was last removed, in milliseconds since 1970; 0 if never. */
  removedAt(node: string): number {
    return Date.parse(this.endings.revoked.get(removalOf(node))?.at ?? '') || 0
  }

  statusOf({ id, expiresAt }: Token): TokenStatus {
    return this.endingOf(id) ?? (Date.parse(expiresAt) > Date.now() ? 'valid' : 'expired')
  }

  add(tokens: readonly Token[]): Promise<void> {
    return this.log.append(tokens.map(({ createdAt, ...token }) => ({ event: 'created', at: createdAt, ...token })))
  }

  /** Durable once it resolves. */
  async end(event: Ending, credentials: readonly Pick<EndEvent, 'id' | 'node' | 'keys'>[]): Promise<void> {
    if (credentials.length === 0) return
    const at = new Date().toISOString()
    const entries = credentials.map(({ id, node, keys }) => ({ event, at, id, node, keys }))
    await withFolderLock(this.dir, async () => {
      await this.log.append(entries)
      await this.local.append(entries)
    })
    this.refresh()
  }

  /**
   * Revokes the chosen tokens, and returns those that were still valid. A used token then allows no repeated request.
   */
  revoke(chosen: (token: Token) => boolean): Promise<Token[]> {
    return withFolderLock(this.dir, async () => {
      const tokens = this.refresh().tokens.filter(chosen)
      const valid = tokens.filter((token) => this.statusOf(token) === 'valid')
      await this.end('revoked', [...valid, ...tokens.filter(({ id }) => this.repeatableUse(id))])
      return valid
    })
  }
}

/** The credential ID under which a certificate may renew. */
export const renewalCredentialId = ({ serial }: Pick<IssuedToAgent, 'serial'>): string => `certificate:${serial}`

export const renewalCredentialIds = ({ enrollment }: NodeState): string[] =>
  [enrollment?.current, enrollment?.pending].flatMap((issued) => (issued ? renewalCredentialId(issued) : []))
