import type { KeyObject } from 'node:crypto'
import type { NodeSpec } from '../../../core/folder/model.js'
import { CaFiles, foreignCa, type OwnCas } from '../../../core/node/ca-files.js'
import type { Facts } from '../../../core/node/facts.js'
import { kubeletDownError } from '../../../core/node/last-restart.js'
import { RemoteNode } from '../../../core/node/remote-node.js'
import type { RestartOptions } from '../../../core/node/restart-options.js'
import type { NodeResult, Progress } from '../../../core/rollout/result.js'
import { asCertletError, CertletError, InputError, messageOf } from '../../../lib/errors.js'
import type { Route } from '../../../lib/net/route.js'
import { quoted } from '../../../lib/text.js'
import { openLocal } from '../../../lib/transport/local.js'
import { SudoPassword } from '../../../lib/transport/sudo.js'
import { isSameCa } from '../../../lib/x509/ca-identity.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { type CheckAnswer, type CheckPayload, checkAnswer } from '../protocol.js'
import { MAX_CERTIFICATES } from './answers.js'
import { claimsOf } from './claims.js'
import { EnrollmentClient } from './client.js'
import { signingWith } from './keys.js'
import type { AgentState, StateFile } from './state.js'
import { following } from './trust.js'

export interface AgentOptions extends RestartOptions {
  file: StateFile
  replaceCa: boolean
  readOnly: boolean
  timeoutMs: number
  waitMs: number
  /** How long a restarted kubelet must stay up before the service hears of it. */
  settleMs: number
  progress: Progress
}

export type Remarks = Pick<CheckPayload, 'certificate' | 'complaint' | 'failure'>

/** This machine as a node, the service that it talks to, and what it remembers. */
export class Agent {
  readonly service: EnrollmentClient
  readonly warnings: string[] = []

  private constructor(
    readonly node: RemoteNode,
    public state: AgentState,
    route: Route,
    readonly options: AgentOptions,
  ) {
    const { timeoutMs, waitMs, progress } = options
    const patience = { timeoutMs, waitMs, warn: (text: string) => progress.warn(text) }
    this.service = new EnrollmentClient(state.server, state.trust, route, patience)
  }

  static async open(state: AgentState, route: Route, options: AgentOptions): Promise<Agent> {
    const { timeoutMs, settleMs } = options
    // No sudo: the agent reads the key itself, so it must be root already.
    const spec: NodeSpec = {
      name: state.name,
      target: state.name,
      via: 'local',
      sudo: false,
      role: 'worker',
      extraSans: [],
    }
    const connect = () => openLocal(spec, undefined, new SudoPassword(undefined))
    const line = { connect, timeoutMs, leaseMs: settleMs + 6 * timeoutMs }
    return new Agent(await RemoteNode.open(spec, state.settings, line), state, route, options)
  }

  /** Gives whatever happens as this node's result. Bad input is thrown. */
  async attempt(work: () => Promise<NodeResult>): Promise<NodeResult> {
    const { name } = this.state
    this.step('looking')
    const result = await work().catch((error: unknown): NodeResult => {
      if (error instanceof InputError) throw error
      return { name, outcome: 'failed', error: asCertletError(error) }
    })
    return { ...result, warnings: [...new Set(this.warnings)] }
  }

  /** A sound certificate is no success while the kubelet of a host that has joined stays down. */
  unlessDown(result: NodeResult, facts: Facts): NodeResult {
    const { restart, readOnly } = this.options
    return result.error || result.proof || !restart || readOnly ? result : { ...result, error: kubeletDownError(facts) }
  }

  step(doing: string): void {
    this.options.progress.step(this.state.name, doing)
  }

  remember(changes: Partial<AgentState>): void {
    this.state = { ...this.state, ...changes }
    this.options.file.write(this.state)
  }

  follow({ bundle }: OwnCas): void {
    this.remember({ trust: following(this.state.trust, bundle) })
  }

  refuseForeignCa({ ca }: Facts, cas: OwnCas): void {
    if (this.options.replaceCa) return
    const dropped = cas.bundle.find(({ fingerprint }) => this.state.droppedCas?.includes(fingerprint))
    if (dropped) {
      throw new CertletError(
        'folder-behind',
        `the service offers ${quoted(dropped.subject)}, a CA that it has had this node drop`,
        "Bring the service's folder up to date (git pull). If that CA is meant to be back, pass --replace-ca.",
      )
    }
    const foreign = foreignCa(ca, cas)
    if (!foreign) return
    throw new CertletError(
      'foreign-ca',
      `this node holds a kubelet CA that is not the service's (${quoted(foreign.subject)}, ${foreign.fingerprint.slice(0, 16)}…)`,
      'Check --server. To take the node over, pass --replace-ca; clients that trust only that CA will reject it.',
    )
  }

  caFiles({ ca }: Facts, cas: OwnCas, controlPlane: boolean): CaFiles {
    // A CA key is the operator's to give and to take back.
    return new CaFiles({ ...ca, hasKey: false }, { cas, controlPlane, key: undefined })
  }

  /** Says whether anything changed. */
  async syncCaFiles(facts: Facts, cas: OwnCas, controlPlane: boolean): Promise<boolean> {
    const files = this.caFiles(facts, cas, controlPlane)
    const left = facts.ca.bundle.filter((held) => !cas.bundle.some((own) => isSameCa(own, held)))
    const dropped = new Set([...(this.state.droppedCas ?? []), ...left.map(({ fingerprint }) => fingerprint)])
    for (const { fingerprint } of cas.bundle) dropped.delete(fingerprint)
    this.remember({ droppedCas: dropped.size > 0 ? [...dropped] : undefined })
    await files.apply(this.node)
    this.warnings.push(...files.warnings)
    return files.plan.length > 0
  }

  check(key: KeyObject, facts: Facts, remarks: Remarks, waitMs?: number): Promise<CheckAnswer> {
    const fields: Omit<CheckPayload, 'challenge'> = {
      name: this.state.name,
      holds: facts.ca.bundle.slice(0, MAX_CERTIFICATES).map(({ fingerprint }) => fingerprint),
      certificate: remarks.certificate,
      complaint: remarks.complaint?.slice(0, 500),
      failure: remarks.failure?.slice(0, 500),
      claims: claimsOf(facts),
    }
    return this.service.ask('check', fields, signingWith(key), checkAnswer, waitMs)
  }

  /** Tells the service how things now stand. If it cannot be told, the next run tells it. */
  async report(key: KeyObject, facts: Facts, remarks: Remarks = {}): Promise<CheckAnswer | undefined> {
    this.step('reporting')
    const { waitMs, timeoutMs } = this.options
    return this.check(key, facts, remarks, Math.min(waitMs, timeoutMs)).catch((error: unknown) => {
      this.warnings.push(`the service was not told the outcome: ${messageOf(error)}`)
      return undefined
    })
  }
}

export const holding = (facts: Facts, bundle: readonly Certificate[]): Facts => ({
  ...facts,
  ca: { ...facts.ca, bundle: [...bundle] },
})

/** One agent at a time, unless it only reads. */
export async function alone<T>(
  { file, readOnly, waitMs, timeoutMs }: AgentOptions,
  work: () => Promise<T>,
): Promise<T> {
  const release = readOnly ? undefined : await file.lock(Math.max(waitMs, timeoutMs))
  return work().finally(release)
}
