import type { NodeSpec } from '../../../core/folder/model.js'
import type { AttestorName, Evidence } from '../protocol.js'

/** What a node presents to prove who it is. */
export interface AttestationRequest {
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
  /** The names and addresses that the evidence itself proves. */
  names: string[]
  /** The target for a node that is not in the inventory. Without it, such a node is refused. */
  target?: string
  /** The ID of a credential that works only once, even across restarts of the service. */
  once?: string
}

/** The service's side of a way to prove a node's identity. */
export interface Attestor {
  readonly name: AttestorName
  /** Whether the statement must hold a fresh challenge. */
  readonly challenged: boolean
  /** Changes nothing. Throws a Refusal unless the evidence shows that the applicant may have the name. */
  attest(request: AttestationRequest): Identity | Promise<Identity>
  /** For /configz. */
  readonly settings?: object
}

/** The agent's side of an attestor. */
export interface Prover {
  readonly attestor: AttestorName
  /** The node's name, if the credential holds one. */
  readonly name?: string
  /** `statement` covers the challenge and the CSRs. */
  prove(statement: Buffer): Promise<Evidence>
}
