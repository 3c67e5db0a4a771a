// Whether to grant a kubelet's CSR. These are pure functions.
import { formatDuration, SECOND } from '../../lib/duration.js'
import { CertletError, messageOf } from '../../lib/errors.js'
import type { Csr } from '../../lib/kube/csr.js'
import { listed, printable, quoted, shorten } from '../../lib/text.js'
import { normalizeName } from '../../lib/x509/names.js'
import { type CertificateRequest, readRequest } from '../../lib/x509/request.js'
import { NODES_GROUP, nodeOfUser, nodeUser } from '../../lib/x509/subject.js'
import { checkNames, type Denial, deny, type NameFacts, type SignerPolicy } from './names.js'
import type { Inventory } from './sources/inventory.js'

export interface PolicyFacts extends NameFacts {
  /** The longest lifetime of a certificate. */
  lifetimeMs: number
  /** If so, certlet does not sign, and so cannot shorten a certificate's lifetime. */
  approveOnly: boolean
}

export interface Grant {
  node: string
  request: CertificateRequest
  pem: string
  /** The requested names, plus the node's extra SANs if certlet signs. */
  names: string[]
  lifetimeMs: number
}

const MAX_NAMES = 100
const NEEDED_USAGES = ['digital signature', 'server auth']
const USAGES = [...NEEDED_USAGES, 'key encipherment']

/** Without a policy only a node's own name could be granted, which is useless: clients dial addresses. */
export function hasPolicy({ allowCidrs, dnsSuffixes }: SignerPolicy, inventory: Pick<Inventory, 'nodes'>): boolean {
  return allowCidrs.length > 0 || dnsSuffixes.length > 0 || inventory.nodes.size > 0
}

/** The node's name in a user name such as system:node:NAME, if it is a valid one. */
export function nodeOf(username = ''): string | undefined {
  const name = nodeOfUser(username)
  return name !== undefined && normalizeName(name) === name ? name : undefined
}

function checkSubject(node: string, { commonName = '', organisations }: CertificateRequest): Denial | undefined {
  if (commonName !== nodeUser(node))
    return deny('CertletWrongSubject', `its common name is ${quoted(commonName)}, but ${nodeUser(node)} filed it`)
  if (organisations.length === 1 && organisations[0] === NODES_GROUP) return undefined
  const stated = quoted(organisations.join(', '))
  return deny('CertletWrongSubject', `its organisation is ${stated}, not ${NODES_GROUP} alone`)
}

function checkUsages({ usages = [] }: Csr['spec'], { asksForCa }: CertificateRequest): Denial | undefined {
  if (asksForCa) return deny('CertletWrongUsage', 'it asks to be a CA')
  const extra = usages.find((usage) => !USAGES.includes(usage))
  if (extra !== undefined) return deny('CertletWrongUsage', `the usage ${quoted(extra)} is not for a server`)
  const missing = NEEDED_USAGES.find((usage) => !usages.includes(usage))
  return missing === undefined ? undefined : deny('CertletWrongUsage', `it lacks the usage ${quoted(missing)}`)
}

function checkLifetime({ expirationSeconds = 0 }: Csr['spec'], facts: PolicyFacts): Denial | undefined {
  if (!facts.approveOnly || expirationSeconds * SECOND <= facts.lifetimeMs) return undefined
  const [requested, limit] = [expirationSeconds * SECOND, facts.lifetimeMs].map(formatDuration)
  return deny('CertletLifetimeTooLong', `it asks for ${requested}, and the longest lifetime is ${limit}`)
}

function checkNameForms({ sans, otherNames }: CertificateRequest): Denial | undefined {
  if (otherNames.length > 0)
    return deny('CertletBadName', `not a DNS name or an address in its plain form: ${listed(otherNames, 3)}`)
  if (sans.length === 0) return deny('CertletBadName', 'it asks for no name')
  if (sans.length <= MAX_NAMES) return undefined
  return deny('CertletBadName', `it asks for ${sans.length} names, and the limit is ${MAX_NAMES}`)
}

/** Reading a request checks its signature and the strength of its key. */
function read(pem: string): CertificateRequest | Denial {
  try {
    return readRequest(pem)
  } catch (error) {
    const cause = messageOf(error instanceof CertletError ? error.cause : error)
    return deny('CertletBadRequest', `the request is refused: ${printable(shorten(cause))}`)
  }
}

export function evaluateCsr(spec: Csr['spec'], facts: PolicyFacts): Grant | Denial {
  const node = nodeOf(spec.username)
  if (node === undefined || !spec.groups?.includes(NODES_GROUP)) {
    return deny('CertletNotANode', `${quoted(spec.username ?? '')} filed it, and is not a node in ${NODES_GROUP}`)
  }
  const pem = Buffer.from(spec.request ?? '', 'base64').toString()
  const request = read(pem)
  if ('reason' in request) return request
  const denial =
    checkSubject(node, request) ??
    checkUsages(spec, request) ??
    checkLifetime(spec, facts) ??
    checkNameForms(request) ??
    checkNames(node, request.sans, facts)
  if (denial) return denial
  const extraSans = facts.approveOnly ? [] : (facts.inventory.nodes.get(node)?.extraSans ?? [])
  const lifetimeMs = Math.min(facts.lifetimeMs, (spec.expirationSeconds ?? Infinity) * SECOND)
  return { node, request, pem, names: [...new Set([...request.sans, ...extraSans])], lifetimeMs }
}
