// What a renewal will do on one node. Planning changes nothing, and throws if the node must be refused.
import type { RemoteNode } from '../../../core/node/remote-node.js'
import type { NodeResult } from '../../../core/rollout/result.js'
import { formatDuration } from '../../../lib/duration.js'
import { CertletError } from '../../../lib/errors.js'
import { day, printable } from '../../../lib/text.js'
import type { CaTarget } from '../ca/targets.js'
import { targetFor } from '../ca/targets.js'
import { type Activation, planActivation, type RestartChoices } from '../change/plan.js'
import { replaceableCheck } from '../files/replacement-files.js'
import { isUnusable, statusOf } from '../inventory/judge.js'
import { isDue } from '../inventory/life.js'
import type { ControlPlaneAuthority } from '../issue/authority.js'
import type { Issuers } from '../issue/issuer.js'
import { type Draft, draftReplacements } from '../issue/replacements.js'
import { caCertificatesOf, caOf, componentOf } from '../lookup.js'
import type { Leaf, NodePki } from '../model.js'
import { isOfDroppedCa } from './misses-target.js'
import { ordersFor, type Policy } from './orders.js'

export type Planner = Policy & Issuers

export interface NodePlan {
  pki: NodePki
  /** The node with its CAs at their targets. */
  after: NodePki
  drafts: Draft[]
  choices: RestartChoices
  activation: Activation
  /** The login to an external etcd, if no control plane can sign it. */
  leftOut: Leaf | undefined
}

export interface RenewalResult extends NodeResult {
  /** Its error is only about the login to an external etcd. */
  isOtherwiseDone?: boolean
}

export function planNode(pki: NodePki, nodeName: string, planner: Planner, choices: RestartChoices): NodePlan {
  const after = pki
  const wanted = ordersFor(pki, planner, new Date(), after)
  const leftOut = wanted.find(({ leaf }) => isSignedByExternalEtcd(after, leaf, planner.authority))?.leaf
  const orders = wanted.filter(({ leaf }) => leaf !== leftOut)
  const drafts = draftReplacements(pki, orders, planner, nodeName)
  const plan = { pki, after, drafts, choices, leftOut, activation: planActivation(pki, drafts, choices) }
  if (pki.faults[0] && hasWork(plan)) throw pki.faults[0]
  return plan
}

/** Its peers refuse this leaf now, or will as soon as one of them is at the targets. */
export function isRejected(pki: NodePki, leaf: Leaf, targets: readonly CaTarget[]): boolean {
  const target = targetFor(targets, leaf.ca)
  return isUnusable(pki, leaf) || (target !== undefined && isOfDroppedCa(leaf, target))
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

export function hasWork({ activation: { leaves, restarts, isRepair } }: NodePlan): boolean {
  return leaves.length + restarts.length > 0 || isRepair
}

/** Asks the node whether its files can be edited. */
export async function refuseUnreplaceable(node: RemoteNode, { drafts }: NodePlan): Promise<void> {
  if (drafts.length > 0) await node.run(replaceableCheck(drafts.map(({ leaf }) => leaf)))
}

/** For a dry run, and for a node that needs nothing. */
export function plannedResult(name: string, plan: NodePlan, dryRun: boolean): NodeResult {
  if (hasWork(plan)) return { name, outcome: 'not-started', plan: stepsOf(plan) }
  const isLeftToKubelet = plan.pki.leaves.every(({ rotatesItself }) => rotatesItself)
  const detail = isLeftToKubelet ? 'its kubelet renews its own login' : 'nothing is due'
  return { name, outcome: 'skipped', detail, ...(dryRun && { plan: [] }) }
}

function stepsOf({ drafts, activation }: NodePlan): string[] {
  const renewals = drafts.map(({ leaf, names, lifetimeMs }) => {
    const renewal = `renew ${leaf.name} (${leaf.path}) for ${formatDuration(lifetimeMs)}`
    return names ? `${renewal}, with the names ${names.join(', ')}` : renewal
  })
  const steps = [...renewals, ...activation.restarts.map((name) => `restart ${name}`)]
  return steps.length > 0 ? steps : ['start what is down, or holds an earlier certificate']
}

/** A warning for each CA that cuts a new certificate short, or that ends within a third of a due one's life. */
export function caWarningsOf({ after: pki, drafts }: NodePlan, now = Date.now()): string[] {
  return pki.leaves.flatMap((leaf) => {
    const ca = caOf(pki, leaf.ca)
    const [certificate] = leaf.chain
    if (!ca || !certificate) return []
    const end = Math.max(...ca.certificates.map(({ notAfter }) => notAfter.getTime()))
    const order = drafts.find((one) => one.leaf === leaf)
    const isLimited = order
      ? end < now + order.lifetimeMs
      : end <= certificate.notAfter.getTime() && isDue(certificate, ca, new Date(now))
    if (!isLimited) return []
    return `the CA in ${printable(ca.path)} ends on ${day(new Date(end))}, and no certificate lasts longer than its CA`
  })
}
