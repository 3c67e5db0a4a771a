import type { ShellCall } from '../../../core/node/transaction.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import type { CaCopy, ComponentName, LeafName } from '../model.js'

export interface Probe {
  /** Lower-case letters and underscores. The shell acts on the prefixes serves_, running_, replaced_ and healthy_. */
  name: string
  /** A noun phrase, for messages. */
  what: string
  /** `reload`, `handshake` and `login` hold once the files are in place; the others need the restarts. */
  kind: 'reload' | 'handshake' | 'login' | 'request' | 'health'
  calls: ShellCall[]
}

/** What a change touches. */
export interface Scope {
  leaves: readonly LeafName[]
  restarts: readonly ComponentName[]
  /** The API server's new names. */
  names: readonly string[]
  kubeletPort: number
  /** The copies of CAs that are edited. */
  copies: readonly CaCopy[]
  /** The CAs that those copies hold only on the other side of the change. */
  absentCas: readonly Certificate[]
  replacesController: boolean
}
