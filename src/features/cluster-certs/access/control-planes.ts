import { hintFor } from '../../../core/cli/results.js'
import { podEntry } from '../../../core/folder/logins.js'
import type { NodeSpec } from '../../../core/folder/model.js'
import { asCertletError, CertletError, InputError } from '../../../lib/errors.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import { inspectPki } from '../inventory/inspect.js'
import { controlPlaneClient } from './api.js'
import { Candidate } from './candidate.js'
import { askCluster, type Discovery, sortNodes } from './discover.js'
import type { ClusterContext } from './flags.js'
import { type Member, refuseConflict, type Unreachable } from './member.js'
import { NAME_A_CONTROL_PLANE, usableEntries } from './named.js'

interface OpenOptions {
  /** For a change. It also refuses what a command that only reads would list. A dry run takes no lock. */
  lock: boolean
  /** More control planes than those of the flag and the folder. */
  also?: readonly NodeSpec[]
}

/** Those that --control-plane names, and the folder's. Without any, a run by pod begins with the labelled Nodes. */
export function knownControlPlanes(context: ClusterContext, also: readonly NodeSpec[] = []): NodeSpec[] {
  const { named = [], folder, cluster } = context
  const recorded = usableEntries(folder, named).filter(({ role }) => role === 'control-plane')
  const known = [...new Set([...named, ...recorded, ...also])]
  if (known.length > 0 || !context.allByPod) return known
  return [...(cluster.api?.nodes.values() ?? [])].filter(({ controlPlane }) => controlPlane).map(podEntry)
}

/** Logs in to the known control planes, and reads them. With `lock`, it throws unless at least one can be used. */
export async function openControlPlanes(context: ClusterContext, options: OpenOptions): Promise<ControlPlanes> {
  const known = knownControlPlanes(context, options.also)
  if (known.length === 0 && context.allByPod) {
    const hint = 'Name one with --control-plane NODE. In a hosted cluster, the provider renews these certificates.'
    throw new InputError('no-control-plane', 'no Node has the label node-role.kubernetes.io/control-plane', hint)
  }
  if (known.length === 0) {
    const hint = `${NAME_A_CONTROL_PLANE} Or give a node that role: certlet node edit cp-1 --role control-plane`
    throw new InputError('no-control-plane', 'this folder has no node with the role control-plane', hint)
  }
  const controlPlanes = new ControlPlanes(context, options.lock)
  try {
    await controlPlanes.addKnown(known)
    if (options.lock) controlPlanes.requireMember()
    return controlPlanes
  } catch (error) {
    await controlPlanes.close()
    throw error
  }
}

/** The open connections to a cluster's control planes. `context.connections.use` shares them. */
export class ControlPlanes {
  readonly members: Member[] = []
  readonly unreachable: Unreachable[] = []
  /** Logs in by a member's admin.conf, as its `pki` has it now. With pods, it is the client that starts them. */
  readonly api: KubeClient
  readonly #candidates: Candidate[] = []

  constructor(
    private readonly context: ClusterContext,
    private readonly toChange: boolean,
  ) {
    const own = knownControlPlanes(context).every((spec) => context.connections.usesPod(spec)) && context.cluster.api
    this.api = own ? own.client : controlPlaneClient(this.members, context.timeoutMs)
  }

  /** Throws why the first control plane cannot be used, unless one can. */
  requireMember(): Member {
    const [member] = this.members
    if (member) return member
    const { spec, error } = this.unreachable[0] as Unreachable
    const message = error.message.startsWith(spec.name) ? error.message : `${spec.name}: ${error.message}`
    throw new CertletError(error.code, message, hintFor(error, spec.name), { cause: error })
  }

  /**
   * Finds the other nodes, and makes members of the control planes among them. It waits up to `waitMs` for the API.
   * Without the API it returns the folder's nodes, and `apiError`. It may be called again.
   */
  async discover({ waitMs = 0 } = {}): Promise<Discovery> {
    const { context, members, unreachable } = this
    const apiError = await askCluster(context, this.api, members.length > 0 ? waitMs : 0)
    const { controlPlanes, ...rest } = await sortNodes(context, { members, unreachable })
    await this.#add(controlPlanes.map((target) => new Candidate(context, target.spec, target)))
    return { ...rest, apiError }
  }

  /** Brings each member's `pki` up to date. */
  async readAgain(): Promise<void> {
    await Promise.all(
      this.members.map(async (member) => {
        member.pki = await inspectPki(member.node, 'control-plane')
      }),
    )
  }

  async close(): Promise<void> {
    await Promise.all(this.#candidates.map((candidate) => candidate.close()))
  }

  /** The named ones come first, since a host shows only then which of the folder's entries it stands for. */
  async addKnown(specs: readonly NodeSpec[]): Promise<void> {
    const { context } = this
    const isNamed = (spec: NodeSpec): boolean => context.named?.includes(spec) === true
    await this.#add(specs.filter(isNamed).map((spec) => new Candidate(context, spec)))
    const tried = new Set([...this.members, ...this.unreachable].map(({ spec }) => spec.name))
    const others = specs.filter((spec) => !isNamed(spec) && !tried.has(spec.name))
    await this.#add(others.map((spec) => new Candidate(context, spec)))
  }

  async #add(candidates: readonly Candidate[]): Promise<void> {
    const { toChange, members } = this
    this.#candidates.push(...candidates)
    await Promise.all(candidates.map((candidate) => candidate.connect()))
    // Every run takes the leases in the same order, so one of two that start together gets them all.
    const toLock = toChange && !this.context.dryRun ? candidates.toSorted(Candidate.compare) : []
    for (const candidate of toLock) await candidate.lock()
    await Promise.all(candidates.map((candidate) => candidate.inspect(members)))
    const refused = candidates.filter((candidate) => !this.#admit(candidate))
    if (refused.length === 0) return
    await Promise.all(refused.map((candidate) => candidate.close()))
    // The address of an outdated Node may lead to a member's machine, whose lease has then ended too.
    await Promise.all(this.#candidates.map((candidate) => candidate.renewLease()))
  }

  #admit(candidate: Candidate): boolean {
    try {
      const member = candidate.asMember({ toChange: this.toChange })
      refuseConflict(member, this.members)
      this.members.push(member)
      this.context.connections.hold(member.node)
      return true
    } catch (error) {
      if (this.#endsRun(candidate, error)) throw error
      this.unreachable.push({ spec: candidate.spec, error: asCertletError(error) })
      return false
    }
  }

  /** A wrong host that the operator chose is bad input. One that the cluster named is only reported. */
  #endsRun({ spec, isClaim }: Candidate, error: unknown): boolean {
    if (!(error instanceof InputError) || isClaim) return false
    return this.toChange || this.context.named?.includes(spec) === true
  }
}
