import * as z from 'zod/mini'
import { withFolderLock } from './lock.js'
import { AppendLog, STATE } from './log.js'
import type { LogReader } from './log-reader.js'
import { Memory } from './memory.js'
import type { IssuedToAgent, NodeMemory } from './model.js'

export const CREDENTIALS = `${STATE}/credentials.jsonl`

const time = z.string().check(z.refine((text) => Number.isFinite(Date.parse(text))))
const common = { id: z.string(), node: z.string(), at: time }
const record = z.discriminatedUnion('event', [
  z.object({ event: z.literal('created'), ...common, hash: z.string(), expiresAt: time }),
  z.object({ event: z.enum(['used', 'revoked']), ...common }),
])
type Event = z.infer<typeof record>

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
 * Tokens, every one-time credential that has served, and every certificate whose key may no longer renew. No line undoes
 * another, so neither the order in which git merges them nor an older copy beside them can bring a credential back.
 */
export class Credentials {
  private readonly log: AppendLog<Event>
  private readonly reader: LogReader<Event>
  private readonly created = new Map<string, Token>()
  private readonly endings = new Map<string, Ending>()

  constructor(private readonly dir: string) {
    this.log = new AppendLog(dir, 'credentials', { version: 1, record })
    this.reader = this.log.reader()
  }

  /** Reads what was added since the last call. An ending stays known even if the file is replaced by an older one. */
  refresh(): this {
    for (const line of this.reader.next(() => this.created.clear())) {
      const { id, node, at } = line
      if (line.event === 'created')
        this.created.set(id, { id, node, hash: line.hash, createdAt: at, expiresAt: line.expiresAt })
      else if (this.endings.get(id) !== 'used') this.endings.set(id, line.event)
    }
    return this
  }

  get tokens(): Token[] {
    return [...this.created.values()]
  }

  token(id: string): Token | undefined {
    return this.created.get(id)
  }

  endingOf(id: string): Ending | undefined {
    return this.endings.get(id)
  }

  statusOf({ id, expiresAt }: Token): TokenStatus {
    return this.endingOf(id) ?? (Date.parse(expiresAt) > Date.now() ? 'valid' : 'expired')
  }

  add(tokens: readonly Token[]): Promise<void> {
    return this.log.append(tokens.map(({ createdAt, ...token }) => ({ event: 'created', at: createdAt, ...token })))
  }

  /** Durable once it resolves. */
  async end(event: Ending, credentials: readonly { id: string; node: string }[]): Promise<void> {
    const at = new Date().toISOString()
    if (credentials.length > 0) await this.log.append(credentials.map(({ id, node }) => ({ event, at, id, node })))
  }

  /** Revokes the chosen tokens that could still be used, and returns them. */
  revoke(chosen: (token: Token) => boolean): Promise<Token[]> {
    return withFolderLock(this.dir, async () => {
      const tokens = this.refresh().tokens.filter((token) => chosen(token) && this.statusOf(token) === 'valid')
      await this.end('revoked', tokens)
      return tokens
    })
  }
}

/** The ID of a certificate's right to renew. */
export const renewalRight = ({ serial }: IssuedToAgent): string => `certificate:${serial}`

export const renewalRights = ({ enrollment }: NodeMemory): string[] =>
  [enrollment?.current, enrollment?.pending].flatMap((issued) => (issued ? renewalRight(issued) : []))

/** For nodes that leave, before they are forgotten: a later entry of the name must not be open to their tokens or keys. */
export function revokeCredentialsOf(dir: string, names: readonly string[]): Promise<void> {
  return withFolderLock(dir, async () => {
    const [nodes, credentials, memory] = [new Set(names), new Credentials(dir), new Memory(dir)]
    await credentials.revoke(({ node }) => nodes.has(node))
    const rights = names.flatMap((node) => renewalRights(memory.get(node)).map((id) => ({ id, node })))
    await credentials.end('revoked', rights)
  })
}
