// Whether a kubelet's request is granted. Pure: all that it knows is in its arguments.
import { formatDuration, SECOND } from '../../lib/duration.js'
import { CertletError, messageOf } from '../../lib/errors.js'
import type { Csr } from '../../lib/kube/csr.js'
import { listed, printable, quoted, shorten } from '../../lib/text.js'
import { normalizeName } from '../../lib/x509/names.js'
import { type CertificateRequest, readRequest } from '../../lib/x509/request.js'
import { NODES_GROUP, nodeOfUser, nodeUser } from '../../lib/x509/subject.js'
import { type NameFacts, objectionToNames, type SignerPolicy } from './names.js'
import type { SignerInventory } from './seams.js'
import { type Denial, deny } from './verdict.js'

export type { SignerPolicy }

export interface Facts extends NameFacts {
  /** The longest life of a certificate. */
  lifetimeMs: number
  /** If so, certlet cannot shorten a certificate's life. */
  approveOnly: boolean
}

export interface Grant {
  node: string
  request: CertificateRequest
  pem: string
  /** What was asked for, and the node's extra SANs where certlet signs. */
  names: string[]
  lifetimeMs: number
}

interface Asked {
  node: string
  spec: Csr['spec']
  request: CertificateRequest
}

type Check = (asked: Asked, facts: Facts) => Denial | undefined

const MAX_NAMES = 100
const NEEDED_USAGES = ['digital signature', 'server auth']
const USAGES = [...NEEDED_USAGES, 'key encipherment']

/** With none, only a node's own name could be granted, and clients dial addresses. */
export function hasPolicy(
  { allowCidrs, dnsSuffixes }: SignerPolicy,
  inventory: Pick<SignerInventory, 'nodes'>,
): boolean {
  return allowCidrs.length > 0 || dnsSuffixes.length > 0 || inventory.nodes.size > 0
}

/** The node that a user of Kubernetes is, by its name. */
export function nodeOf(username = ''): string | undefined {
  const name = nodeOfUser(username)
  return name !== undefined && normalizeName(name) === name ? name : undefined
}

const subjectIsRequester: Check = ({ node, request: { commonName = '' } }) =>
  commonName === nodeUser(node)
    ? undefined
    : deny('CertletWrongSubject', `its common name is ${quoted(commonName)}, but ${nodeUser(node)} filed it`)

const organisationIsNodes: Check = ({ request: { organisations } }) =>
  organisations.length === 1 && organisations[0] === NODES_GROUP
    ? undefined
    : deny('CertletWrongSubject', `its organisation is ${quoted(organisations.join(', '))}, not ${NODES_GROUP} alone`)

const usagesAreAServers: Check = ({ spec: { usages = [] }, request }) => {
  if (request.asksForCa) return deny('CertletWrongUsage', 'it asks to be a CA')
  const extra = usages.find((usage) => !USAGES.includes(usage))
  if (extra !== undefined) return deny('CertletWrongUsage', `the usage ${quoted(extra)} is not a server's`)
  const missing = NEEDED_USAGES.find((usage) => !usages.includes(usage))
  return missing === undefined ? undefined : deny('CertletWrongUsage', `it lacks the usage ${quoted(missing)}`)
}

const lifetimeCanBeKept: Check = ({ spec: { expirationSeconds = 0 } }, { approveOnly, lifetimeMs }) => {
  if (!approveOnly || expirationSeconds * SECOND <= lifetimeMs) return undefined
  const [asked, most] = [expirationSeconds * SECOND, lifetimeMs].map(formatDuration)
  return deny('CertletLifetimeTooLong', `it asks for ${asked}, and the longest lifetime is ${most}`)
}

const namesAreHosts: Check = ({ request: { sans, otherNames } }) => {
  if (otherNames.length > 0) {
    return deny('CertletBadName', `not a DNS name or an address in its plain form: ${listed(otherNames, 3)}`)
  }
  if (sans.length === 0) return deny('CertletBadName', 'it asks for no name')
  return sans.length > MAX_NAMES
    ? deny('CertletBadName', `it asks for ${sans.length} names, and the most is ${MAX_NAMES}`)
    : undefined
}

const namesAreTheNodes: Check = ({ node, request }, facts) => objectionToNames(node, request.sans, facts)

const CHECKS = [
  subjectIsRequester,
  organisationIsNodes,
  usagesAreAServers,
  lifetimeCanBeKept,
  namesAreHosts,
  namesAreTheNodes,
]

/** Reading a request checks its signature and the strength of its key. */
function read(pem: string): CertificateRequest | Denial {
  try {
    return readRequest(pem)
  } catch (error) {
    const cause = messageOf(error instanceof CertletError ? error.cause : error)
    return deny('CertletBadRequest', `the request is refused: ${printable(shorten(cause))}`)
  }
}

export function judge(spec: Csr['spec'], facts: Facts): Grant | Denial {
  const node = nodeOf(spec.username)
  if (node === undefined || !spec.groups?.includes(NODES_GROUP)) {
    return deny('CertletNotANode', `${quoted(spec.username ?? '')} filed it, who is not a node in ${NODES_GROUP}`)
  }
  const pem = Buffer.from(spec.request ?? '', 'base64').toString()
  const request = read(pem)
  if ('reason' in request) return request
  for (const check of CHECKS) {
    const denial = check({ node, spec, request }, facts)
    if (denial) return denial
  }
  const extraSans = facts.approveOnly ? [] : (facts.inventory.nodes.get(node)?.extraSans ?? [])
  const lifetimeMs = Math.min(facts.lifetimeMs, (spec.expirationSeconds ?? Infinity) * SECOND)
  return { node, request, pem, names: [...new Set([...request.sans, ...extraSans])], lifetimeMs }
}
