// What a renewal will do on one node. Planning changes nothing, and throws if the node must be refused.
import type { RemoteNode } from '../../../core/node/remote-node.js'
import type { NodeResult } from '../../../core/rollout/result.js'
import { CertletError } from '../../../lib/errors.js'
import { day, printable } from '../../../lib/text.js'
import { type CaTarget, targetFor } from '../ca/targets.js'
import { type Activation, planActivation, type RestartChoices } from '../change/plan.js'
import { caEditsFor } from '../files/ca-edits.js'
import { replaceableCheck } from '../files/replacement-files.js'
import { withCaEdits } from '../files/with-ca-edits.js'
import { isUnusable, statusOf } from '../inventory/judge.js'
import type { ControlPlaneAuthority } from '../issue/authority.js'
import type { Issuers } from '../issue/issuer.js'
import { type Draft, draftReplacements } from '../issue/replacements.js'
import { caCertificatesOf, componentOf } from '../lookup.js'
import type { CaEdit, Leaf, NodePki } from '../model.js'
import { isOfDroppedCa } from './misses-target.js'
import { ordersFor, type Policy } from './orders.js'

export type Planner = Policy & Issuers

export interface NodePlan {
  pki: NodePki
  /** The node with its CAs at their targets. */
  after: NodePki
  drafts: Draft[]
  choices: RestartChoices & { caEdits: CaEdit[] }
  activation: Activation
  /** The login to an external etcd, if no control plane can sign it. */
  leftOut: Leaf | undefined
}

export interface RenewalResult extends NodeResult {
  /** Its error is only about the login to an external etcd. */
  isOtherwiseDone?: boolean
}

export function planNode(pki: NodePki, nodeName: string, planner: Planner, given: RestartChoices): NodePlan {
  const caEdits = caEditsFor(pki, planner.targets)
  const after = withCaEdits(pki, caEdits)
  const wanted = ordersFor(pki, planner, new Date(), after)
  const leftOut = wanted.find(({ leaf }) => isSignedByExternalEtcd(after, leaf, planner.authority))?.leaf
  const orders = wanted.filter(({ leaf }) => leaf !== leftOut)
  const drafts = draftReplacements(pki, orders, planner, nodeName)
  const choices = { ...given, caEdits }
  const plan = { pki, after, drafts, choices, leftOut, activation: planActivation(pki, drafts, choices) }
  if (pki.faults[0] && hasWork(plan)) throw pki.faults[0]
  return plan
}

/** Its peers refuse this leaf now, or will as soon as one of them is at the targets. */
export function isRejected(pki: NodePki, leaf: Leaf, targets: readonly CaTarget[]): boolean {
  const target = targetFor(targets, leaf.ca)
  return isUnusable(pki, leaf) || (target !== undefined && isOfDroppedCa(leaf, target))
}

/** Such a node must take its turn, whatever else is broken on it: members that restart together lose their quorum. */
export function restartsWorkingEtcd({ pki, activation }: NodePlan, targets: readonly CaTarget[]): boolean {
  if (!activation.restarts.includes('etcd') || componentOf(pki, 'etcd')?.pid === undefined) return false
  return !pki.leaves.some((leaf) => leaf.usedBy === 'etcd' && isRejected(pki, leaf, targets))
}

/** An external etcd keeps its CA's key. To refuse the node for that would leave all its other certificates to expire. */
function isSignedByExternalEtcd(pki: NodePki, leaf: Leaf, authority: ControlPlaneAuthority): boolean {
  if (leaf.name !== 'apiserver-etcd-client' || componentOf(pki, 'etcd')) return false
  return caCertificatesOf(pki, leaf.ca).every((ca) => authority.whyCannotSign(ca) !== undefined)
}

export function leftOutWarning({ name, path, chain: [certificate] }: Leaf): string {
  const end = certificate ? `; it ends on ${day(certificate.notAfter)}` : ''
  return `${name} (${printable(path)}) is not renewed, since no control plane has the key of etcd's CA${end}`
}

/** Fails a node whose login to an external etcd needs a renewal. */
export function withLeftOut(result: NodeResult, { pki, leftOut }: NodePlan): RenewalResult {
  if (!leftOut || result.error || statusOf(pki, leftOut, new Date()).status === 'ok') return result
  const hint = "Renew it where etcd's CA is, and copy the pair here. The API server needs no restart."
  return { ...result, error: new CertletError('external-ca', leftOutWarning(leftOut), hint), isOtherwiseDone: true }
}

export function hasWork({ activation: { leaves, restarts, isRepair }, choices }: NodePlan): boolean {
  return leaves.length + restarts.length + choices.caEdits.length > 0 || isRepair
}

/** Asks the node whether its files can be edited. */
export async function refuseUnreplaceable(node: RemoteNode, { drafts, choices: { caEdits } }: NodePlan): Promise<void> {
  const leaves = drafts.map(({ leaf }) => leaf)
  if (leaves.length + caEdits.length > 0) await node.run(replaceableCheck(leaves, caEdits))
}
