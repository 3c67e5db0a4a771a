import type { KeyObject } from 'node:crypto'
import { knownCas, readCaHistory } from '../../../core/folder/ca-rotation.js'
import { Enrollments } from '../../../core/folder/enrollments.js'
import type { ClusterFolder } from '../../../core/folder/folder.js'
import { ledgerEntry } from '../../../core/folder/ledger.js'
import type { IssuedToAgent, NodeSpec } from '../../../core/folder/model.js'
import { LOOPBACK_NAMES, type NameChoice } from '../../../core/node/san-policy.js'
import { Refusal } from '../../../core/service/http.js'
import type { LiveFolder, Snapshot } from '../../../core/service/live-folder.js'
import type { Log } from '../../../core/service/log.js'
import { SECOND } from '../../../lib/duration.js'
import { CertletError } from '../../../lib/errors.js'
import { toPem } from '../../../lib/x509/certificate.js'
import type { Attestor } from '../attestors/attestor.js'
import type { Grant } from '../protocol.js'
import { Challenges } from './challenges.js'
import type { ClientIssuer } from './client-issuer.js'
import { NamePolicy } from './names.js'
import { RecordWriter } from './records.js'
import { RenewalSlots } from './renewal-slots.js'
import { RecordRepair } from './repair.js'
import { hashOfKey } from './requests.js'

export interface EnrollmentOptions {
  live: LiveFolder
  attestors: Attestor[]
  /** How many nodes may renew at one time. */
  maxRenewals: number
  /** How long a node keeps its renewal slot after it has confirmed its new certificate. */
  settleMs: number
  /** The ranges in which a node is granted the addresses that it claims. */
  allowCidrs: string[]
  /** Undefined if the service gives no client certificates. */
  clients: ClientIssuer | undefined
  log: Log
}

/** The state that the service's routes share. */
export class EnrollmentContext {
  readonly challenges = new Challenges()
  readonly names: NamePolicy
  readonly slots: RenewalSlots
  readonly enrollments: Enrollments
  readonly records: RecordWriter
  readonly #repair: RecordRepair
  /** The last request in each node's queue. */
  readonly #queues = new Map<string, Promise<unknown>>()
  readonly #formerCas = new WeakMap<Snapshot, string[]>()

  constructor(
    readonly options: EnrollmentOptions,
    folder: ClusterFolder,
  ) {
    const { live, allowCidrs, maxRenewals, settleMs, log } = options
    this.names = new NamePolicy(folder, allowCidrs)
    this.slots = new RenewalSlots(maxRenewals, settleMs)
    this.enrollments = new Enrollments(live.dir, folder.state)
    this.records = new RecordWriter(live, this.enrollments)
    this.#repair = new RecordRepair(live, folder, this.enrollments, log)
  }

  /** Reads what other processes have written to the folder, and repairs its records if they were set back. */
  async refresh(): Promise<Snapshot> {
    const { live } = this.options
    const snapshot = await live.current()
    snapshot.folder.state.refresh()
    this.enrollments.credentials.refresh()
    const repair = this.#repair.runIfNeeded(snapshot)
    return repair ? repair.then(() => live.current()) : snapshot
  }

  /** Runs one request at a time for each node, so that each sees what the one before recorded. */
  async withNodeLock<T>(node: string, work: (snapshot: Snapshot) => Promise<T>): Promise<T> {
    const start = async (): Promise<T> => work(await this.refresh())
    const result = this.#queues.get(node)?.then(start, start) ?? start()
    this.#queues.set(node, result)
    try {
      return await result
    } finally {
      if (this.#queues.get(node) === result) this.#queues.delete(node)
    }
  }

  /** The fingerprints of every CA that the folder ever had. */
  formerCas(snapshot: Snapshot): string[] {
    const cached = this.#formerCas.get(snapshot)
    if (cached) return cached
    const { folder, bundle } = snapshot
    const cas = [...bundle, ...knownCas(readCaHistory(folder.dir)).map(({ certificate }) => certificate)]
    const all = [...new Set([...cas.map(({ fingerprint }) => fingerprint), ...folder.ledger.issuers()])]
    this.#formerCas.set(snapshot, all)
    return all
  }
}

interface GrantOrder {
  spec: NodeSpec
  request: string
  /** The request's key. */
  key: KeyObject
  choice: NameChoice
}

/** The caller must record `issued` before it sends the grant. */
export async function issueGrant(
  { folder, signer, bundlePem }: Snapshot,
  { spec, request, key, choice: { names, leftOut } }: GrantOrder,
): Promise<{ grant: Grant; issued: IssuedToAgent }> {
  const chain = await signer.authority
    .issue({ nodeName: spec.name, request, key, names, lifetimeMs: folder.settings.certificateLifetimeMs })
    .catch((error: unknown) => {
      throw error instanceof CertletError ? new Refusal(503, error.code, error.message, error.hint, 10 * SECOND) : error
    })
  const { node: _, ...certificate } = ledgerEntry(spec.name, names, chain[0], signer.certificate)
  const controlPlane = spec.role === 'control-plane'
  return {
    grant: { name: spec.name, chain: toPem(chain), bundle: bundlePem, controlPlane, leftOut },
    issued: { key: hashOfKey(key), ...certificate },
  }
}

/** The address for `certs status` to probe: the first of `seen` that the node's certificate holds. */
export function seenAddress({ sans }: IssuedToAgent, ...seen: (string | undefined)[]): string | undefined {
  return seen.find((address) => address !== undefined && sans.includes(address) && !LOOPBACK_NAMES.includes(address))
}
