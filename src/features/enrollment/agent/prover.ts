import type { AttestorName, Evidence } from '../protocol.js'

/** The node's side of an attestor. */
export interface Prover {
  readonly attestor: AttestorName
  /** The node's name, where the credential holds one. */
  readonly name?: string
  /** `statement` covers the challenge and the CSRs. */
  prove(statement: Buffer): Promise<Evidence>
}
