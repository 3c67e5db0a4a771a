import { createPublicKey, type KeyObject, sign } from 'node:crypto'
import type { NodeSpec } from '../../../core/folder/model.js'
import type { InterfaceAddress } from '../../../core/node/addresses.js'
import { CaFiles, foreignCa, type OwnCas } from '../../../core/node/ca-files.js'
import type { Facts } from '../../../core/node/facts.js'
import { kubeletDownError } from '../../../core/node/last-restart.js'
import { RemoteNode } from '../../../core/node/remote-node.js'
import type { RestartOptions } from '../../../core/node/restart-options.js'
import type { NodeResult } from '../../../core/rollout/result.js'
import { asCertletError, CertletError, InputError, messageOf } from '../../../lib/errors.js'
import type { Route } from '../../../lib/net/route.js'
import { quoted } from '../../../lib/text.js'
import { openLocal } from '../../../lib/transport/local.js'
import { SudoPassword } from '../../../lib/transport/root-shell.js'
import { isSameCa } from '../../../lib/x509/ca-identity.js'
import {
  type CheckAnswer,
  type CheckPayload,
  type Claims,
  checkAnswer,
  type Evidence,
  type Grant,
  grant,
  MAX_CLAIMS,
  type RenewPayload,
} from '../protocol.js'
import { MAX_CERTIFICATES } from './answers.js'
import { type ClientOptions, EnrollmentClient } from './client.js'
import type { AgentState, StateFile } from './state.js'
import { withServiceBundle } from './trust.js'

export interface AgentOptions extends RestartOptions, ClientOptions {
  file: StateFile
  replaceCa: boolean
  dryRun: boolean
  /** How long a restarted kubelet must stay up before the agent reports success. */
  settleMs: number
}

type AgentWork = (agent: Agent, facts: Facts) => Promise<NodeResult>
type CheckFields = Pick<CheckPayload, 'certificate' | 'complaint' | 'failure'>

/** One run of the agent: this machine as a node, its client for the service, and its state. */
export class Agent {
  readonly service: EnrollmentClient
  readonly warnings: string[] = []

  private constructor(
    readonly node: RemoteNode,
    public state: AgentState,
    route: Route,
    readonly options: AgentOptions,
  ) {
    this.service = new EnrollmentClient(state.server, state.trust, route, options)
  }

  /** Reads this node's facts, and runs `work`. A failure becomes the node's result; only an InputError is thrown. */
  static async run(state: AgentState, route: Route, options: AgentOptions, work: AgentWork): Promise<NodeResult> {
    const { timeoutMs, settleMs, restart, dryRun } = options
    const { name } = state
    // No sudo: the agent reads the key itself, so it must be root already.
    const spec: NodeSpec = { name, target: name, via: 'local', sudo: false, role: 'worker', extraSans: [] }
    const connect = () => openLocal(spec, undefined, new SudoPassword(undefined))
    const connection = { connect, timeoutMs, leaseMs: settleMs + 6 * timeoutMs }
    const agent = new Agent(await RemoteNode.open(spec, state.settings, connection), state, route, options)
    let result: NodeResult
    try {
      agent.step('reading facts')
      const facts = await agent.node.inspect()
      result = await work(agent, facts)
      // A valid certificate is not a success if the host has joined a cluster and its kubelet is down.
      if (restart && !dryRun && !result.proof) result.error ??= kubeletDownError(facts)
    } catch (error) {
      if (error instanceof InputError) throw error
      result = { name, outcome: 'failed', error: asCertletError(error) }
    }
    return { ...result, warnings: [...new Set(agent.warnings)] }
  }

  step(doing: string): void {
    this.options.progress.step(this.state.name, doing)
  }

  remember(changes: Partial<AgentState>): void {
    this.state = { ...this.state, ...changes }
    this.options.file.write(this.state)
  }

  /** From now on, verifies the service against its current CAs. */
  trustBundle({ bundle }: OwnCas): void {
    this.remember({ trust: withServiceBundle(this.state.trust, bundle) })
  }

  refuseForeignCa({ ca }: Facts, cas: OwnCas): void {
    if (this.options.replaceCa) return
    const dropped = cas.bundle.find(({ fingerprint }) => this.state.droppedCas?.includes(fingerprint))
    if (dropped) {
      throw new CertletError(
        'folder-behind',
        `the service offers ${quoted(dropped.subject)}, a CA that it had earlier removed from this node`,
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
    // The agent never installs or removes a CA key; only the operator does.
    return new CaFiles({ ...ca, hasKey: false }, { cas, controlPlane, key: undefined })
  }

  /** Returns the facts as they are afterwards, or undefined if nothing changed. */
  async syncCaFiles(facts: Facts, cas: OwnCas, controlPlane: boolean): Promise<Facts | undefined> {
    const files = this.caFiles(facts, cas, controlPlane)
    const removed = facts.ca.bundle.filter((held) => !cas.bundle.some((own) => isSameCa(own, held)))
    const dropped = new Set([...(this.state.droppedCas ?? []), ...removed.map(({ fingerprint }) => fingerprint)])
    for (const { fingerprint } of cas.bundle) dropped.delete(fingerprint)
    this.remember({ droppedCas: dropped.size > 0 ? [...dropped] : undefined })
    await files.apply(this.node)
    this.warnings.push(...files.warnings)
    return files.plan.length > 0 ? { ...facts, ca: { ...facts.ca, bundle: [...cas.bundle] } } : undefined
  }

  check(key: KeyObject, facts: Facts, extra: CheckFields, waitMs?: number): Promise<CheckAnswer> {
    const fields: Omit<CheckPayload, 'challenge'> = {
      name: this.state.name,
      holds: facts.ca.bundle.slice(0, MAX_CERTIFICATES).map(({ fingerprint }) => fingerprint),
      certificate: extra.certificate,
      complaint: extra.complaint?.slice(0, 500),
      failure: extra.failure?.slice(0, 500),
      claims: claimsOf(facts),
    }
    return this.service.send('check', fields, signingWith(key), checkAnswer, waitMs)
  }

  renew(key: KeyObject, fields: Pick<RenewPayload, 'request' | 'claims'>): Promise<Grant> {
    return this.service.send('renew', { name: this.state.name, ...fields }, signingWith(key), grant)
  }

  /** Reports the outcome to the service. A failure is only a warning, as the next run reports again. */
  async report(key: KeyObject, facts: Facts, extra: CheckFields = {}): Promise<CheckAnswer | undefined> {
    this.step('reporting')
    const { waitMs, timeoutMs } = this.options
    return this.check(key, facts, extra, Math.min(waitMs, timeoutMs)).catch((error: unknown) => {
      this.warnings.push(`could not report the outcome to the service: ${messageOf(error)}`)
      return undefined
    })
  }
}

/** Only one agent may run on a node at a time, except for dry runs. */
export async function withAgentLock<T>(options: AgentOptions, work: () => Promise<T>): Promise<T> {
  const { file, dryRun, waitMs, timeoutMs } = options
  const release = dryRun ? undefined : await file.lock(Math.max(waitMs, timeoutMs))
  return work().finally(release)
}

// A busy node has one such address for every pod or Service, and the service grants none of them.
const isPerPodOrService = ({ address, device }: InterfaceAddress): boolean =>
  address.startsWith('fe80:') || device?.startsWith('kube-ipvs') === true

/** If the node has too many addresses, the useless ones are cut first. */
export function claimsOf({ addresses, kubelet, apiEndpoint }: Facts): Claims {
  const interfaces = [...addresses.filter((item) => !isPerPodOrService(item)), ...addresses.filter(isPerPodOrService)]
  return { interfaces: interfaces.slice(0, MAX_CLAIMS), dialled: kubelet.nodeIps.slice(0, MAX_CLAIMS), apiEndpoint }
}

function signingWith(key: KeyObject): (statement: Buffer) => Promise<Evidence> {
  const publicKey = createPublicKey(key).export({ format: 'der', type: 'spki' }).toString('base64')
  return async (statement) => ({ publicKey, signature: sign('sha256', statement, key).toString('base64') })
}
