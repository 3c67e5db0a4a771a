import { randomBytes } from 'node:crypto'
import { createReadStream, existsSync, readdirSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { DAY } from '../../lib/duration.js'
import { tryOr } from '../../lib/errors.js'
import type { Certificate } from '../../lib/x509/certificate.js'
import { withFolderLock } from './lock/folder-lock.js'
import { type LedgerEntry, ledgerEntrySchema } from './model.js'
import { AppendLog, STATE } from './storage/append-log.js'
import { PendingFile } from './storage/durable.js'
import { LogReader } from './storage/log-reader.js'

export const LEDGER = `${STATE}/ledger.jsonl`
const MAX_LIVE_BYTES = 8 * 2 ** 20

const archiveStem = (time: Date): string => `ledger-${time.toISOString().replace(/[-:]|\.\d+/g, '')}`

export const isLedgerArchive = (path: string): boolean => /^state\/ledger-\d{8}T\d{6}Z-[\da-f]{6}\.jsonl$/.test(path)

export function ledgerEntry(node: string, sans: string[], leaf: Certificate, issuer: Certificate): LedgerEntry {
  const issuedAt = new Date().toISOString()
  const notAfter = leaf.notAfter.toISOString()
  return { node, serial: leaf.serial, sans, issuedAt, notAfter, issuer: issuer.fingerprint }
}

/**
 * Every certificate issued from this folder. A full ledger is copied to an archive with a unique name, which never
 * changes, so git has nothing to merge there. The live file then keeps one entry for each CA.
 */
export class Ledger {
  private readonly log: AppendLog<LedgerEntry>
  private readonly firstByIssuer = new Map<string, LedgerEntry>()
  private serials: Set<string> | undefined
  /** Infinite while the file is being archived, and raised after a failure. */
  private archiveAboveBytes = MAX_LIVE_BYTES

  constructor(private readonly dir: string) {
    this.log = new AppendLog(dir, LEDGER, ledgerEntrySchema)
  }

  async record(...entries: LedgerEntry[]): Promise<void> {
    if (entries.length === 0) return
    await this.log.append(entries)
    if (this.liveBytes() <= this.archiveAboveBytes) return
    this.archiveAboveBytes = Number.POSITIVE_INFINITY
    try {
      await this.archive()
      this.archiveAboveBytes = MAX_LIVE_BYTES
    } catch {
      // The entry is saved, so a damaged line or a full disk must not fail its certificate. A later entry tries again.
      this.archiveAboveBytes = this.liveBytes() + MAX_LIVE_BYTES
    }
  }

  /**
   * Yields each entry once. It can be in several files: kept for its CA, or brought back by a merge or a restore. After
   * a git merge, the order need not be that of issue.
   */
  *entries(): Generator<LedgerEntry> {
    const fileOf = new Map<string, string>()
    for (const path of this.files()) {
      for (const entry of new LogReader(path, ledgerEntrySchema).next()) {
        const key = `${entry.serial} ${entry.issuedAt}`
        if ((fileOf.get(key) ?? path) !== path) continue
        fileOf.set(key, path)
        yield entry
      }
    }
  }

  /** Skips the archives that are older than the certificate, with a day's allowance for clocks. */
  has({ serial, notBefore }: Pick<Certificate, 'serial' | 'notBefore'>): boolean {
    const oldest = join(this.dir, STATE, archiveStem(new Date(notBefore.getTime() - DAY)))
    const holds = (path: string): boolean => {
      for (const entry of new LogReader(path, ledgerEntrySchema).next()) if (entry.serial === serial) return true
      return false
    }
    // The live file first, as another process may archive it meanwhile.
    return holds(this.log.path) || this.archives().some((path) => path >= oldest && holds(path))
  }

  /** For one command's many lookups: reads the ledger once, and misses what is recorded after that. */
  hadSerial(serial: string): boolean {
    this.serials ??= new Set(Array.from(this.entries(), (entry) => entry.serial))
    return this.serials.has(serial)
  }

  count(): number {
    let count = 0
    for (const _ of this.entries()) count++
    return count
  }

  /** The fingerprint of every CA that ever signed here. Reads no archive, and only new lines on a repeated call. */
  issuers(): Set<string> {
    for (const entry of this.log.next(() => this.firstByIssuer.clear()))
      if (!this.firstByIssuer.has(entry.issuer)) this.firstByIssuer.set(entry.issuer, entry)
    return new Set(this.firstByIssuer.keys())
  }

  /** Archives the live file before a restore replaces it. A damaged file is not kept: the restore is its repair. */
  async keepCopy(): Promise<void> {
    if (tryOr(0, () => this.issuers().size) > 0) await this.copyToArchive()
  }

  private archive(): Promise<void> {
    // Do the long read before taking the lock.
    this.issuers()
    return withFolderLock(this.dir, async () => {
      if (this.liveBytes() <= MAX_LIVE_BYTES) return
      this.issuers()
      const kept = [...this.firstByIssuer.values()]
      await this.copyToArchive()
      await this.log.rewrite(() => kept)
    })
  }

  private async copyToArchive(): Promise<void> {
    const name = `${archiveStem(new Date())}-${randomBytes(3).toString('hex')}.jsonl`
    const draft = new PendingFile(join(this.dir, STATE, name), 0o644, this.log.path)
    try {
      for await (const chunk of createReadStream(this.log.path)) draft.write(chunk)
      draft.commit()
    } finally {
      draft.discard()
    }
  }

  private *files(): Generator<string> {
    const archives = this.archives()
    yield* [...archives, this.log.path]
    // Another process may have archived the live file meanwhile.
    yield* this.archives().filter((path) => !archives.includes(path))
  }

  private archives(): string[] {
    const state = join(this.dir, STATE)
    const names = existsSync(state) ? readdirSync(state).sort() : []
    return names.filter((name) => isLedgerArchive(`${STATE}/${name}`)).map((name) => join(state, name))
  }

  private liveBytes(): number {
    return statSync(this.log.path, { throwIfNoEntry: false })?.size ?? 0
  }
}
