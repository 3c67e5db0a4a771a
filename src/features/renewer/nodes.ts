// What the leader has learned about each Node. It is kept in memory: a new leader reads the nodes again.
import { CertletError } from '../../lib/errors.js'
import { type ClusterStatus, type Sample, type Samples, sampleOf } from '../cluster-certs/index.js'
import { type KnownNode, needsAttention } from './schedule.js'

/** What the Node object says. */
export interface NodeFacts {
  uid: string | undefined
  controlPlane: boolean
  /** Why certlet never reads it. */
  unsupported: 'windows' | 'misnamed' | undefined
  /** Its kubelet has stopped reporting. */
  isSilent: boolean
}

export interface Failure {
  name: string
  error: CertletError
  /** How many in a row. */
  count: number
}

interface NodeRecord extends KnownNode, NodeFacts {
  readFailure?: Failure | undefined
  renewalFailure?: Failure | undefined
}

const NEVER_READ = { samples: [], readAt: undefined, badReads: 0, attempts: 0, attemptedAt: 0, changedAt: 0 }

const isReachable = ({ isSilent, unsupported }: NodeFacts): boolean => !isSilent && !unsupported

export function failedAgain(earlier: Failure | undefined, name: string, error: CertletError): Failure {
  return { name, error, count: (earlier?.count ?? 0) + 1 }
}

export class NodeRecords {
  readonly #records = new Map<string, NodeRecord>()

  /** Follows the Node object. A Node that has joined again under its name starts anew. */
  update(name: string, facts: NodeFacts | undefined): void {
    const known = this.#records.get(name)
    if (!facts) this.#records.delete(name)
    else if (known && known.uid === facts.uid && known.controlPlane === facts.controlPlane) Object.assign(known, facts)
    else this.#records.set(name, { name, ...facts, ...NEVER_READ, isUnfinished: false })
  }

  all(): readonly Readonly<NodeRecord>[] {
    return [...this.#records.values()]
  }

  reachable(): readonly Readonly<NodeRecord>[] {
    return this.all().filter(isReachable)
  }

  markChanged(name: string, now: number): void {
    for (const record of this.#named([name])) record.changedAt = now
  }

  markUnfinished(names: readonly string[]): void {
    for (const record of this.#named(names)) record.isUnfinished = true
  }

  /** A node that could not be read keeps its earlier samples, so that the alerts on them keep working. */
  recordRead(names: readonly string[], result: ClusterStatus | CertletError, readAt: number): void {
    const { rows, unseen } = result instanceof CertletError ? { rows: [], unseen: [] } : result
    for (const record of this.#named(names)) {
      const { name } = record
      const error = result instanceof CertletError ? result : unseen.find((node) => node.name === name)?.error
      const samples = rows.filter(({ node }) => node === name).map(sampleOf)
      if (samples.length > 0 || !error) record.samples = samples
      record.readAt = readAt
      record.readFailure = error && failedAgain(record.readFailure, name, error)
      record.badReads = error || samples.some(needsAttention) ? record.badReads + 1 : 0
      if (!error && !record.isUnfinished && !samples.some(isUnwellLeaf)) record.attempts = 0
    }
  }

  recordRenewal(name: string, error: CertletError | undefined, now: number): void {
    for (const record of this.#named([name])) {
      record.attempts++
      record.attemptedAt = now
      record.isUnfinished = error !== undefined
      record.renewalFailure = error && failedAgain(record.renewalFailure, name, error)
    }
  }

  failures(): Failure[] {
    return this.reachable().flatMap(({ renewalFailure, readFailure }) => renewalFailure ?? readFailure ?? [])
  }

  /** For the metrics. Control planes come first, so that a CA is listed under one of them. */
  samples(now: number): Pick<Samples, 'samples' | 'unseen'> {
    const records = this.all().toSorted((a, b) => Number(b.controlPlane) - Number(a.controlPlane))
    const unseen = records.flatMap((record) => {
      const reason = whyUnseen(record)
      return reason ? { name: record.name, reason } : []
    })
    const samples = records.flatMap((record) => (whyUnseen(record) ? aged(record.samples, now) : record.samples))
    return { samples, unseen }
  }

  #named(names: readonly string[]): NodeRecord[] {
    return names.flatMap((name) => this.#records.get(name) ?? [])
  }
}

const isUnwellLeaf = (sample: Sample): boolean =>
  ['leaf', 'loopback', 'ca-copy'].includes(sample.kind) && needsAttention(sample)

function whyUnseen({ unsupported, isSilent, readFailure, readAt }: NodeRecord): string | undefined {
  if (unsupported) return unsupported
  if (isSilent || readFailure) return 'unreachable'
  return readAt === undefined ? 'not-read-yet' : undefined
}

/** Nothing shows that they were renewed, so they are judged by the dates that were last seen. */
function aged(samples: readonly Sample[], now: number): Sample[] {
  return samples.map((sample) => {
    if (Number(sample.end) < now) return { ...sample, status: 'expired' }
    return sample.status === 'ok' && Number(sample.okUntil) < now ? { ...sample, status: 'expiring' } : sample
  })
}
