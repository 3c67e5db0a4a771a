import { createHmac, randomBytes } from 'node:crypto'
import { appendFileSync, mkdirSync } from 'node:fs'
import { dirname } from 'node:path'
import { readSshFile } from './files.js'
import { isLiteral, matchesList } from './patterns.js'

export interface KnownHostsEntry {
  path: string
  line: number
  marker: '@revoked' | '@cert-authority' | undefined
  /** Patterns with commas between, or one hashed name. */
  hosts: string
  /** "ssh-ed25519 AAAA…". */
  key: string
}

/**
 * One known_hosts file. Every hashed name has its own salt, so finding a host among them means hashing once a line.
 * The usual question, whether a host has a given key, is therefore answered from the lines with that key alone.
 */
export class KnownHosts {
  private readonly byName = new Map<string, KnownHostsEntry[]>()
  private readonly byKey = new Map<string, KnownHostsEntry[]>()
  private readonly patterned: KnownHostsEntry[] = []
  private readonly hashed: KnownHostsEntry[] = []
  private readonly searched = new Set<string>()
  private lines: number
  private endsMidLine: boolean

  constructor(readonly path: string) {
    const lines = (readSshFile(path) ?? '').split('\n')
    this.endsMidLine = lines.at(-1) !== ''
    this.lines = lines.length - (this.endsMidLine ? 0 : 1)
    for (const [index, text] of lines.entries()) {
      const words = text.trim().split(/\s+/)
      const marker = words[0] === '@revoked' || words[0] === '@cert-authority' ? words[0] : undefined
      const [hosts = '', type, blob] = marker ? words.slice(1) : words
      if (blob?.startsWith('AAAA') && !/^[#@]/.test(hosts)) {
        this.index({ path, line: index + 1, marker, hosts, key: `${type} ${blob}` })
      }
    }
  }

  /** The lines that give this host this key. */
  withKey(name: string, key: string): KnownHostsEntry[] {
    const candidates = this.byKey.get(key) ?? []
    const plain = this.indexedEntries(name).filter((entry) => entry.key === key)
    // Clones share a key, and so may thousands of lines: the first match is enough, unless it is a revocation.
    const hashed = plain.some(({ marker }) => !marker)
      ? undefined
      : candidates.find(({ marker, hosts }) => !marker && hashMatches(hosts, name))
    const marked = candidates.filter(({ marker, hosts }) => marker && hashMatches(hosts, name))
    return [...plain, ...marked, ...(hashed ? [hashed] : [])]
  }

  /** The lines about a host. Hashed lines are included only once `allEntries` has searched them. */
  indexedEntries(name: string): KnownHostsEntry[] {
    const patterned = this.patterned.filter(({ hosts }) => matchesList(hosts.split(','), name))
    return [...(this.byName.get(name) ?? []), ...patterned]
  }

  allEntries(name: string): KnownHostsEntry[] {
    if (!this.searched.has(name)) {
      for (const entry of this.hashed) if (hashMatches(entry.hosts, name)) addTo(this.byName, name, entry)
      this.searched.add(name)
    }
    return this.indexedEntries(name).sort((a, b) => a.line - b.line)
  }

  /** Trusts a key for the rest of the command. */
  remember(name: string, key: string): void {
    this.index({ path: this.path, line: ++this.lines, marker: undefined, hosts: name, key })
  }

  /** One short append, so that commands running side by side do not lose each other's lines. */
  append(name: string, key: string, hashed: boolean): void {
    const hosts = hashed ? hashName(name, randomBytes(20).toString('base64')) : name
    mkdirSync(dirname(this.path), { recursive: true, mode: 0o700 })
    appendFileSync(this.path, `${this.endsMidLine ? '\n' : ''}${hosts} ${key}\n`, { mode: 0o600 })
    this.endsMidLine = false
  }

  private index(entry: KnownHostsEntry): void {
    if (entry.hosts.startsWith('|')) {
      this.hashed.push(entry)
      addTo(this.byKey, entry.key, entry)
      return
    }
    const hosts = entry.hosts.toLowerCase()
    const names = hosts.split(',')
    if (names.every(isLiteral)) for (const name of new Set(names)) addTo(this.byName, name, entry)
    else this.patterned.push({ ...entry, hosts })
  }
}

function hashName(name: string, salt: string): string {
  return `|1|${salt}|${createHmac('sha1', Buffer.from(salt, 'base64')).update(name).digest('base64')}`
}

function hashMatches(hosts: string, name: string): boolean {
  return hosts === hashName(name, hosts.split('|')[2] ?? '')
}

function addTo(index: Map<string, KnownHostsEntry[]>, label: string, entry: KnownHostsEntry): void {
  const entries = index.get(label)
  if (entries) entries.push(entry)
  else index.set(label, [entry])
}
