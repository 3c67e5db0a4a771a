// What must hold of a CA before it is extended or replaced. Nothing here asks a node.
import { CertletError, InputError } from '../../../lib/errors.js'
import { day, listed, printable, quoted } from '../../../lib/text.js'
import { isSelfIssued } from '../../../lib/x509/ca-identity.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import {
  type CaName,
  ControlPlaneAuthority,
  caOf,
  keyHolder,
  keyMismatch,
  type Member,
  signsTokens,
} from '../../cluster-certs/index.js'

export const OWN_TOKEN_KEY =
  'Give service accounts a key of their own first, as "Manual Rotation of CA Certificates" in the Kubernetes documentation describes.'

/** The CA that signs now, on the control plane that the operator chose. Throws unless certlet can change it. */
export function presentCa(members: readonly Member[], name: CaName): Certificate {
  const [chosen] = members
  const file = chosen && caOf(chosen.pki, name)
  if (!file) throw new InputError('no-such-ca', `this cluster has no ${name}`, 'Name the other CAs with --ca.')
  const [ca] = file.certificates
  if (!isSelfIssued(ca)) {
    throw new InputError(
      'ca-not-self-signed',
      `the CA in ${printable(file.path)} is an intermediate: ${quoted(ca.issuer)} signed it`,
      'Have its issuer sign a new certificate for it. To change only the other CAs, name them with --ca.',
    )
  }
  const refusal = new ControlPlaneAuthority(members).whyKeyIsUnusable(ca)
  if (refusal) throw refusal
  return ca
}

export function refuseUnreplaceable(
  members: readonly Member[],
  names: readonly CaName[],
  { compromised }: { compromised: boolean },
): void {
  for (const name of names) {
    const ca = presentCa(members, name)
    if (!compromised) refuseOutage(name, ca)
    for (const member of members) refuseKeyInTrouble(member, name)
    makerOf(members, ca)
  }
  if (compromised) refuseUnnamed(members)
}

/** The control plane that makes the next key. One that a Node led to could keep a copy without holding the present key. */
export function makerOf(members: readonly Member[], ca: Certificate): Member {
  const maker = members.find((member) => !member.isClaim && keyHolder(member, ca))
  if (maker) return maker
  throw new InputError(
    'external-ca',
    `no control plane that you named has the key of the CA ${quoted(ca.subject)}`,
    'Name one that has it with --control-plane.',
  )
}

/** The thief of a CA key can add a Node, and pass every proof that uses that key. */
export function refuseUnnamed(members: readonly Member[]): void {
  const names = members.filter(({ isClaim }) => isClaim).map(({ spec }) => spec.name)
  if (names.length === 0) return
  throw new InputError(
    'unnamed-control-plane',
    `only the cluster's Nodes name ${listed(names)} as a control plane, and after a theft a Node may be the thief's`,
    'Name each of your control planes with --control-plane. Delete any other such Node with kubectl delete node.',
  )
}

function refuseOutage(name: CaName, ca: Certificate): void {
  if (ca.notAfter <= new Date()) {
    const cause = `the CA ${quoted(ca.subject)} expired on ${day(ca.notAfter)}`
    throw new InputError('ca-expired', cause, 'Extend it first: certlet cluster ca extend')
  }
  if (name !== 'ca' || ca.pathLength !== 0) return
  throw new InputError(
    'cannot-cross-sign',
    `the CA ${quoted(ca.subject)} has path length 0, so pods that trust only it would reject a new CA's API server`,
    'Extend it instead, with certlet cluster ca extend. Or pass --compromised, and restart every pod afterwards.',
  )
}

function refuseKeyInTrouble({ node, pki, spec }: Member, name: CaName): void {
  const file = caOf(pki, name)
  if (!file?.key) return
  if (!file.key.matches) throw keyMismatch(file, node)
  const shared = [file.key.path, file.path].find((path) => signsTokens(pki, path))
  if (!shared) return
  throw new CertletError(
    'shared-key',
    `on ${spec.name}, service-account tokens use ${printable(shared)} too, so a new CA would invalidate them all`,
    OWN_TOKEN_KEY,
  )
}
