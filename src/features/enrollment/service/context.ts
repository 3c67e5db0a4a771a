import type { KeyObject } from 'node:crypto'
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
import type { Grant } from '../protocol.js'
import { Challenges } from './challenges.js'
import type { Names } from './names.js'
import { hashOfKey } from './reading.js'
import { Records } from './records.js'
import { Repair } from './repair.js'

/** What enrollment and renewal share. */
export class EnrollmentContext {
  readonly challenges = new Challenges()
  readonly records: Records
  readonly enrollments: Enrollments
  readonly #repair: Repair
  readonly #turns = new Map<string, Promise<unknown>>()

  constructor(
    private readonly live: LiveFolder,
    folder: ClusterFolder,
    readonly names: Names,
    log: Log,
  ) {
    this.enrollments = new Enrollments(live.dir, folder.state)
    this.records = new Records(live, this.enrollments)
    this.#repair = new Repair(live, folder, this.enrollments, log)
  }

  /** The folder with all that other processes have written to it. */
  async look(): Promise<Snapshot> {
    const snapshot = await this.live.current()
    snapshot.folder.state.refresh()
    this.enrollments.credentials.refresh()
    const repair = this.#repair.ifNeeded(snapshot)
    return repair ? repair.then(() => this.live.current()) : snapshot
  }

  /** Runs one piece of work at a time for each node, so that each sees what the one before recorded. */
  async inTurn<T>(node: string, work: (snapshot: Snapshot) => Promise<T>): Promise<T> {
    const start = async (): Promise<T> => work(await this.look())
    const turn = this.#turns.get(node)?.then(start, start) ?? start()
    this.#turns.set(node, turn)
    try {
      return await turn
    } finally {
      if (this.#turns.get(node) === turn) this.#turns.delete(node)
    }
  }
}

export interface Order {
  spec: NodeSpec
  request: string
  /** The request's key. */
  key: KeyObject
  choice: NameChoice
}

/** The grant must not leave the process before `issued` is recorded. */
export async function sign(
  { folder, signer, bundlePem }: Snapshot,
  { spec, request, key, choice: { names, leftOut } }: Order,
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

/** Where `certs status` may probe: an address at which the node was seen, and that its certificate has. */
export function seenAddress({ sans }: IssuedToAgent, ...seen: (string | undefined)[]): string | undefined {
  return seen.find((address) => address !== undefined && sans.includes(address) && !LOOPBACK_NAMES.includes(address))
}
