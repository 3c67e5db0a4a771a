import * as z from 'zod/mini'
import { EnrollmentCopies } from './enrollment-copies.js'
import { withFolderLock } from './lock/folder-lock.js'
import type { IssuedToAgent, NodeState } from './model.js'
import { NodeStateStore } from './node-state.js'
import { AppendLog, STATE } from './storage/append-log.js'
import { LocalLog } from './storage/local-log.js'
import type { LogReader } from './storage/log-reader.js'

export const CREDENTIALS = `${STATE}/credentials.jsonl`

const time = z.string().check(z.refine((text) => Number.isFinite(Date.parse(text))))
const common = { id: z.string(), node: z.string(), at: time }
const record = z.discriminatedUnion('event', [
  z.object({ event: z.literal('created'), ...common, hash: z.string(), expiresAt: time }),
  z.object({ event: z.enum(['used', 'revoked']), ...common, keys: z.optional(z.string()) }),
])
type Event = z.infer<typeof record>
type EndEvent = Exclude<Event, { event: 'created' }>

const keyOf = ({ event, id, at }: Event): string => `${event} ${id} ${at}`
const removalOf = (node: string): string => `node:${node}`

export interface Token {
  id: string
  node: string
  /** SHA-256 of its secret, in hex. */
  hash: string
  /** ISO 8601, both. */
  createdAt: string
  expiresAt: string
}

export type Ending = 'used' | 'revoked'
export type TokenStatus = Ending | 'expired' | 'valid'

/**
 * Tokens, every one-time credential that has served, every certificate whose key may no longer renew, and every removal.
 * No line undoes another, and each ending is in a local log too, so no merge, reset or restore brings a credential back.
 */
export class CredentialLog {
  private readonly log: AppendLog<Event>
  private readonly local: LocalLog<Event>
  private readonly reader: LogReader<Event>
  private readonly created = new Map<string, Token>()
  /** The latest of each kind, by the credential's ID. */
  private readonly endings = { used: new Map<string, EndEvent>(), revoked: new Map<string, EndEvent>() }
  private readonly inFolder = new Map<string, Event>()
  private readonly inLocal = new Map<string, Event>()
  /** The endings that one of the two logs lacks. */
  private readonly unmatched = new Map<string, Event>()

  constructor(private readonly dir: string) {
    this.log = new AppendLog(dir, 'credentials', { version: 1, record })
    this.local = new LocalLog(dir, 'credentials', { version: 1, record })
    this.reader = this.log.reader()
  }

  /** Reads what was added since the last call. An ending stays known even if the file is replaced by an older one. */
  refresh(): this {
    const restart = (): void => {
      this.created.clear()
      this.inFolder.clear()
      for (const [key, line] of this.inLocal) this.unmatched.set(key, line)
    }
    for (const line of this.reader.next(restart)) this.apply(line, this.inFolder, this.inLocal)
    for (const line of this.local.next()) this.apply(line, this.inLocal, this.inFolder)
    return this
  }

  private apply(line: Event, here: Map<string, Event>, there: Map<string, Event>): void {
    const { id, node, at } = line
    if (line.event === 'created') {
      this.created.set(id, { id, node, hash: line.hash, createdAt: at, expiresAt: line.expiresAt })
      return
    }
    const known = this.endings[line.event].get(id)
    if (!known || Date.parse(at) > Date.parse(known.at)) this.endings[line.event].set(id, line)
    const key = keyOf(line)
    here.set(key, line)
    if (there.has(key)) this.unmatched.delete(key)
    else this.unmatched.set(key, line)
  }

  get logsDiffer(): boolean {
    return this.unmatched.size > 0
  }

  /** Gives each log the endings that it lacks. The caller holds the folder's lock. */
  async alignLogs(): Promise<void> {
    const lines = [...this.refresh().unmatched.values()]
    const lost = lines.filter((line) => !this.inFolder.has(keyOf(line)))
    await this.local.append(lines.filter((line) => !this.inLocal.has(keyOf(line))))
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

  /** The use of a credential, if the keys that it was used for may ask again. */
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
    const lines = credentials.map(({ id, node, keys }) => ({ event, at, id, node, keys }))
    await withFolderLock(this.dir, async () => {
      await this.log.append(lines)
      await this.local.append(lines)
    })
    this.refresh()
  }

  /** Revokes the chosen tokens, and returns those that were unused and valid. A used one then serves no repeat. */
  revoke(chosen: (token: Token) => boolean): Promise<Token[]> {
    return withFolderLock(this.dir, async () => {
      const tokens = this.refresh().tokens.filter(chosen)
      const valid = tokens.filter((token) => this.statusOf(token) === 'valid')
      await this.end('revoked', [...valid, ...tokens.filter(({ id }) => this.repeatableUse(id))])
      return valid
    })
  }
}

/** The ID of a certificate's right to renew. */
export const renewalCredentialId = ({ serial }: Pick<IssuedToAgent, 'serial'>): string => `certificate:${serial}`

export const renewalCredentialIds = ({ enrollment }: NodeState): string[] =>
  [enrollment?.current, enrollment?.pending].flatMap((issued) => (issued ? renewalCredentialId(issued) : []))

/**
 * For nodes that leave, before they are forgotten: a later entry of the name must not be open to their tokens or keys.
 * A node that `stays` in the folder has only left its agent.
 */
export function revokeCredentialsOf(dir: string, names: readonly string[], { stays = false } = {}): Promise<void> {
  return withFolderLock(dir, async () => {
    const [nodes, credentials, memory] = [new Set(names), new CredentialLog(dir), new NodeStateStore(dir)]
    const copies = new EnrollmentCopies(dir).refresh()
    await credentials.revoke(({ node }) => nodes.has(node))
    const ended = names.flatMap((node) => {
      const rights = new Set([memory.get(node), copies.get(node)?.memory ?? {}].flatMap(renewalCredentialIds))
      const wasKnown = rights.size > 0 || memory.get(node).pin !== undefined
      return [...rights, ...(wasKnown && !stays ? [removalOf(node)] : [])].map((id) => ({ id, node }))
    })
    await credentials.end('revoked', ended)
  })
}
