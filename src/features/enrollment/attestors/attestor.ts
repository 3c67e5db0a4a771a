import type { NodeSpec } from '../../../core/folder/model.js'
import type { AttestorName, Evidence } from '../protocol.js'

/** A node's request to be believed. */
export interface Application {
  /** The name that it asks for, normalised. */
  name: string
  /** The inventory's entry of that name, if there is one. */
  entry: NodeSpec | undefined
  evidence: Evidence
  /** What a key must have signed. */
  statement: Buffer
  /** The address from which it connected, normalised. */
  source: string
}

/** What the evidence showed. */
export interface Identity {
  /** Who this is, such as "aws:123456789012/eu-west-1/i-0abc". Holds no secret. */
  subject: string
  /** Names and addresses that the evidence itself vouches for. */
  names: string[]
  /** Where to probe a node that the inventory lacks. Without it, such a node is refused. */
  target?: string
  /** Given, the credential under this ID serves only once, across restarts too. */
  once?: string
}

export interface Attestor {
  readonly name: AttestorName
  /** Whether the statement must hold a fresh challenge. */
  readonly challenged: boolean
  /** Changes nothing. Throws a Refusal unless the evidence shows that the applicant may have the name. */
  attest(application: Application): Identity | Promise<Identity>
  /** For /configz. */
  describe(): Record<string, unknown>
}
