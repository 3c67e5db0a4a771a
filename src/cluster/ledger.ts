import * as z from 'zod/mini'
import type { Certificate } from '../x509/certificate.js'
import { AppendLog } from './log.js'
import type { LogReader } from './log-reader.js'
import type { LedgerEntry } from './model.js'

const record = z.object({
  node: z.string(),
  serial: z.string(),
  sans: z.array(z.string()),
  issuedAt: z.string(),
  notAfter: z.string(),
  issuer: z.string(),
})

export function ledgerEntry(node: string, sans: string[], leaf: Certificate, issuer: Certificate): LedgerEntry {
  const [issuedAt, notAfter] = [new Date().toISOString(), leaf.notAfter.toISOString()]
  return { node, serial: leaf.serial, sans, issuedAt, notAfter, issuer: issuer.fingerprint }
}

/** Every certificate that was issued from this folder. It is never compacted, and is read only when asked. */
export class Ledger {
  private readonly log: AppendLog<LedgerEntry>
  private readonly issuerReader: LogReader<LedgerEntry>
  private readonly seenIssuers = new Set<string>()

  constructor(dir: string) {
    this.log = new AppendLog(dir, 'ledger', { version: 1, record })
    this.issuerReader = this.log.reader()
  }

  async record(...entries: LedgerEntry[]): Promise<void> {
    if (entries.length > 0) await this.log.append(entries)
  }

  /** In the file's order, which after a git merge need not be the order of issue. */
  entries(): Iterable<LedgerEntry> {
    return { [Symbol.iterator]: () => this.log.reader().next() }
  }

  /** The fingerprint of every CA that ever signed here. A repeated call reads only the new lines. */
  issuers(): Set<string> {
    for (const { issuer } of this.issuerReader.next(() => this.seenIssuers.clear())) this.seenIssuers.add(issuer)
    return new Set(this.seenIssuers)
  }
}
