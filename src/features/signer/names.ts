// Whether a node may have a name. A request gets all its names or none: a kubelet that lacks one asks again at once.
import type { NodeSpec } from '../../core/folder/model.js'
import { chooseNames } from '../../core/node/san-policy.js'
import { inDomain, inRange, isAddress } from '../../lib/x509/names.js'
import type { NodeClaims } from './node-claims.js'
import type { Inventory } from './sources/inventory.js'

type Reason =
  | 'CertletNotANode'
  | 'CertletBadRequest'
  | 'CertletWrongSubject'
  | 'CertletWrongUsage'
  | 'CertletLifetimeTooLong'
  | 'CertletBadName'
  | 'CertletNameOfAnotherNode'
  | 'CertletReservedName'
  | 'CertletNameNotAllowed'
  | 'CertletNameNotOnNode'
  | 'CertletForeignCertificate'

export interface Denial {
  reason: Reason
  message: string
}

export const deny = (reason: Reason, message: string): Denial => ({ reason, message })

export interface SignerPolicy {
  allowCidrs: readonly string[]
  dnsSuffixes: readonly string[]
}

export interface NameFacts {
  policy: SignerPolicy
  inventory: Inventory
  claims: NodeClaims
  serviceRanges: readonly string[]
  apiEndpoints: readonly string[]
}

type Check = (node: string, name: string, facts: NameFacts) => Denial | undefined

const notInAnotherEntry: Check = (node, name, { inventory, claims }) => {
  const owner = inventory.ownersOf(name).find((other) => other !== node)
  if (owner === undefined) return undefined
  const mayBeAlias = !inventory.nodes.has(node) && !claims.node(owner)
  const advice = mayBeAlias ? `; if that entry is this machine, record it under the name ${node}` : ''
  return deny('CertletNameOfAnotherNode', `${name} belongs to ${owner}${advice}`)
}

/** Any kubelet can list any name, so a later claim must neither win nor block an earlier one. In a tie, nobody wins. */
const notClaimedByAnotherNode: Check = (node, name, { claims, inventory }) => {
  const claimants = claims.claimants(name)
  // The strength of a claim. The first element that differs decides.
  const rank = (who: string): number[] => [
    // Being named like an address gives a Node no right over one that listed the address earlier.
    Number(who === name && !isAddress(name)),
    Number(claimants.has(who) && inventory.ownersOf(name).includes(who)),
    Number(claimants.has(who) && claims.wasIssued(who, name)),
    -(claimants.get(who) ?? Number.MAX_SAFE_INTEGER),
    Number(who === name),
  ]
  for (const other of claimants.keys()) {
    if (other === node) continue
    const theirs = rank(other)
    const lead = rank(node)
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
  // A control plane may have the API endpoint if that is its own address. A floating address is never listed first.
  const first = found?.addresses.find((other) => isAddress(other) && other.includes(':') === name.includes(':'))
  const role = controlPlane && (name === first || name === found?.internalIp) ? 'control-plane' : 'worker'
  const spec: NodeSpec = { name: '', target: '', via: 'ssh', role, extraSans: [] }
  const sources = { spec, reached: [], interfaces: [], dialled: [name], apiEndpoints, serviceRanges }
  const [leftOut] = chooseNames({ ...sources, settings: inventory.sans, holderOf: () => undefined }).leftOut
  return leftOut && deny('CertletReservedName', `${name} is ${leftOut.reason}`)
}

const isAllowed: Check = (node, name, { policy }) => {
  const address = isAddress(name)
  const allowed = address
    ? policy.allowCidrs.some((range) => inRange(name, range))
    : policy.dnsSuffixes.some((suffix) => inDomain(name, suffix))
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

// The last check is the only one that may pass after a wait, so any lasting denial comes before it.
const CHECKS = [notInAnotherEntry, notClaimedByAnotherNode, notReserved, isAllowed, isOnNode]

export function checkNames(node: string, names: readonly string[], facts: NameFacts): Denial | undefined {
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
