import type { Signer } from '../../core/authority/authority.js'
import { openSigner } from '../../core/authority/signer.js'
import type { Context } from '../../core/context/context.js'
import { folderBehind } from '../../core/folder/folder-behind.js'
import { usesSigner } from '../../core/folder/managers.js'
import type { NodeSpec, NodeState } from '../../core/folder/model.js'
import { refuseForeignCa } from '../../core/node/ca-files.js'
import type { Facts } from '../../core/node/facts.js'
import type { RemoteNode } from '../../core/node/remote-node.js'
import type { RenewOptions } from '../../core/node/restart-options.js'
import type { NodeTask } from '../../core/rollout/node-task.js'
import type { NodeResult } from '../../core/rollout/result.js'
import type { Job } from '../../core/rollout/roll-out.js'
import type { CertletError } from '../../lib/errors.js'
import type { Certificate } from '../../lib/x509/certificate.js'
import { ClientGuard } from '../trust/index.js'
import { getsCaKey } from './ca-sync.js'
import type { NeedPolicy } from './need.js'

export interface RenewalOptions extends RenewOptions {
  /** If given, a node that needs no new certificate keeps the one it has. */
  onlyIfNeeded?: NeedPolicy | undefined
  /** Writes the node's entry, once its change has succeeded. */
  record?: (spec: NodeSpec) => Promise<void>
  /** Restart a kubelet that has serverTLSBootstrap on already, if it serves no acceptable certificate. */
  askAgain?: boolean
  /** Set if the signer is known not to answer a CSR with the right CA. */
  signerLag?: CertletError | undefined
}

/** One node in a rollout that changes what kubelets serve. All nodes of the rollout share the guard. */
export interface KubeletJob {
  context: Context
  node: RemoteNode
  task: NodeTask
  clientGuard: ClientGuard
}

/** One node's renewal: by a pair from certlet, or by a CSR to the signer. */
export interface Renewal extends KubeletJob {
  options: RenewalOptions
  /** Undefined if no node of the rollout needs the CA key. */
  signer: Signer | undefined
}

/** Makes the work of a rollout. It opens the CA key only if one of `specs` gets a pair, or the key itself. */
export async function renewalWork(
  context: Context,
  specs: readonly NodeSpec[],
  options: RenewalOptions,
  renew: (renewal: Renewal) => Promise<NodeResult>,
): Promise<Job['work']> {
  const needsKey = specs.some((spec) => !usesSigner(spec) || getsCaKey(context, spec))
  const signer = needsKey ? await openSigner(context.folder, options.caKeyFile, context.prompter) : undefined
  const clientGuard = new ClientGuard(context)
  return (node, task) => renew({ context, node, task, options, signer, clientGuard })
}

/** Refuses a node whose CA files were written by another folder, or by a newer checkout of this one. */
export function refuseOtherCaFiles({ context, node, options }: Renewal, { ca }: Facts): void {
  if (!options.replaceCa) refuseForeignCa(ca, context.cas)
  // The checkout that removes the key records that. One that still lists the node as a holder is outdated.
  const { holdsCaKey, pin } = context.folder.state.get(node.spec.name)
  const wouldResend = ca.keyTakenBack && holdsCaKey && pin === node.transport.identity && getsCaKey(context, node.spec)
  if (options.force || !wouldResend) return
  throw folderBehind(
    'another checkout has taken the CA key back from it, and this one would send it again',
    'If it is to have the key: certlet certs rotate NAME --force',
  )
}

/** Reserves the names before the certificate is issued, so that no other node gets them. */
export async function reserveNames({ context, node }: Renewal, names: readonly string[]): Promise<void> {
  const { name } = node.spec
  const sans = [...new Set([...context.sans.owners.of(name), ...names])]
  context.sans.owners.set(name, sans)
  // A first bootstrap writes nothing until it has succeeded.
  if (!context.folder.find(name)) return
  const { pin = node.transport.identity } = context.folder.state.get(name)
  await context.folder.state.update(name, { sans, pin })
}

/** Records the machine's identity and addresses, and `changes`. Its version and names are only filled in if missing. */
export async function recordMachine({ context, node }: KubeletJob, facts: Facts, changes?: NodeState): Promise<void> {
  const { name, target } = node.spec
  const { kubeletVersion = facts.kubelet.version, sans = facts.installed.chain[0]?.sans } =
    context.folder.state.get(name)
  const addresses = { target, address: context.sans.addressOf(node), nodeAddresses: context.sans.nodeAddresses(name) }
  const pin = node.transport.identity
  await context.folder.state.update(name, { pin, ...addresses, kubeletVersion, sans, ...changes })
}

/** Until a new pair is served, the node holds the old one's names too. */
export function recordPair(job: KubeletJob, facts: Facts, leaf: Certificate, isServed: boolean): Promise<void> {
  const { name } = job.node.spec
  const { owners } = job.context.sans
  const sans = [...new Set([...(isServed || !facts.listener ? [] : owners.of(name)), ...leaf.sans])]
  owners.set(name, sans)
  const awaitingRestart = isServed ? undefined : leaf.serial
  return recordMachine(job, facts, { sans, kubeletVersion: facts.kubelet.version, awaitingRestart })
}
