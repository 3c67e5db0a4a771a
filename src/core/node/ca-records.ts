import type { Certificate } from '../../lib/x509/certificate.js'
import { certificatesIn, type Reply } from './reply.js'

/** What a node remembers of earlier CAs. */
export interface CaRecords {
  /** Those that `--replace-ca` set aside. */
  replaced: Certificate[]
  /** How far CA rotations had come when its bundle was last written; empty if none has reached it. */
  history: string
  /** It had the CA key, and certlet took that back. */
  keyTakenBack: boolean
}

export function readCaRecords(reply: Reply): CaRecords {
  const replaced = reply.all('replaced-ca').flatMap((pem) => certificatesIn(pem))
  return { replaced, history: reply.text('ca-history') ?? '', keyTakenBack: reply.has('ca-key-taken-back') }
}
