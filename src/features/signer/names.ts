// Whose a name is. A request is granted whole or not at all: a kubelet that misses a name asks again at once.
import type { NodeSpec } from '../../core/folder/model.js'
import { chooseNames } from '../../core/node/san-policy.js'
import type { KubeNode } from '../../lib/kube/nodes.js'
import { inRange, isAddress } from '../../lib/x509/names.js'
import type { SignerInventory } from './seams.js'
import { type Denial, deny } from './verdict.js'

export interface SignerPolicy {
  allowCidrs: readonly string[]
  dnsSuffixes: readonly string[]
}

/** What the cluster's Nodes say of themselves. */
export interface NodeClaims {
  node(name: string): KubeNode | undefined
  /** The nodes that have this name or list it, each with its place in the order in which they began to. */
  claimants(name: string): ReadonlyMap<string, number>
  /** Whether the last certificate that certlet gave the node holds the name. */
  wasIssued(node: string, name: string): boolean
}

export interface NameFacts {
  policy: SignerPolicy
  inventory: SignerInventory
  claims: NodeClaims
  serviceRanges: readonly string[]
  apiEndpoints: readonly string[]
}

type Check = (node: string, name: string, facts: NameFacts) => Denial | undefined

const notInAnothersEntry: Check = (node, name, { inventory, claims }) => {
  const holder = inventory.holderOf(name).find((other) => other !== node)
  if (holder === undefined) return undefined
  const mayBeAlias = !inventory.nodes.has(node) && !claims.node(holder)
  const advice = mayBeAlias ? `; if that entry is this machine, record it under the name ${node}` : ''
  return deny('CertletNameOfAnotherNode', `${name} belongs to ${holder}${advice}`)
}

/** Any kubelet can list any name, so a later claim must neither win nor spoil an earlier one. A tie goes to nobody. */
const notAnotherNodes: Check = (node, name, { claims, inventory }) => {
  const claimants = claims.claimants(name)
  const standing = (who: string): number[] => [
    // A Node that is named like an address has no better right to it than one that was there before.
    Number(who === name && !isAddress(name)),
    Number(claimants.has(who) && inventory.holderOf(name).includes(who)),
    Number(claimants.has(who) && claims.wasIssued(who, name)),
    -(claimants.get(who) ?? Number.MAX_SAFE_INTEGER),
    Number(who === name),
  ]
  for (const other of claimants.keys()) {
    if (other === node) continue
    const theirs = standing(other)
    const lead = standing(node)
      .map((value, index) => value - (theirs[index] ?? 0))
      .find((difference) => difference !== 0)
    if (lead !== undefined && lead > 0) continue
    const tie = `the Node ${other} lists ${name} too; if it is this node's, record it with --extra-sans`
    return deny('CertletNameOfAnotherNode', lead === undefined ? tie : `${name} belongs to ${other}`)
  }
  return undefined
}

const notReserved: Check = (node, name, { claims, inventory, serviceRanges, apiEndpoints }) => {
  const found = claims.node(node)
  const controlPlane = (inventory.nodes.get(node)?.role ?? (found?.controlPlane && 'control-plane')) === 'control-plane'
  if (controlPlane && name === node && apiEndpoints.includes(name)) return undefined
  // A floating address comes after the machine's own.
  const first = found?.addresses.find((other) => isAddress(other) && other.includes(':') === name.includes(':'))
  const role = controlPlane && (name === first || name === found?.internalIp) ? 'control-plane' : 'worker'
  const spec: NodeSpec = { name: '', target: '', via: 'ssh', role, extraSans: [] }
  const sources = { spec, reached: [], interfaces: [], dialled: [name], apiEndpoints, serviceRanges }
  const [left] = chooseNames({ ...sources, settings: inventory.sans, holderOf: () => undefined }).leftOut
  return left && deny('CertletReservedName', `${name} is ${left.reason}`)
}

const isAllowed: Check = (node, name, { policy }) => {
  const address = isAddress(name)
  const allowed = address
    ? policy.allowCidrs.some((range) => inRange(name, range))
    : policy.dnsSuffixes.some((suffix) => `.${name}`.endsWith(`.${suffix.toLowerCase().replace(/^\.|\.$/g, '')}`))
  if (allowed || name === node) return undefined
  const flag = address ? '--allow-cidr' : '--allow-dns-suffix'
  return deny('CertletNameNotAllowed', `${name} is neither in the inventory's entry of ${node} nor within ${flag}`)
}

const isOnNode: Check = (node, name, { claims }) => {
  const found = claims.node(node)
  if (name === node || found?.addresses.includes(name)) return undefined
  const cause = found ? `is not among the addresses of the Node ${node}` : `is asked for, but there is no Node ${node}`
  return deny('CertletNameNotOnNode', `${name} ${cause}`)
}

// The last is the one that waiting can mend.
const CHECKS = [notInAnothersEntry, notAnotherNodes, notReserved, isAllowed, isOnNode]

export function objectionToNames(node: string, names: readonly string[], facts: NameFacts): Denial | undefined {
  const entry = facts.inventory.nodes.get(node)
  const claimed = names.filter((name) => !entry || (name !== node && !entry.names.includes(name)))
  for (const check of CHECKS) {
    for (const name of claimed) {
      const denial = check(node, name, facts)
      if (denial) return denial
    }
  }
  return undefined
}
