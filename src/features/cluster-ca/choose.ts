// Which CAs a command changes, and what it needs of the control planes first. Shared by extend and rotate.
import { hintFor } from '../../core/cli/results.js'
import { CertletError, InputError } from '../../lib/errors.js'
import { plural } from '../../lib/text.js'
import type { Certificate } from '../../lib/x509/certificate.js'
import {
  CA_NAMES,
  CA_WORDS,
  type CaName,
  type ControlPlanes,
  componentOf,
  type Discovery,
  etcdSize,
  type Member,
} from '../cluster-certs/index.js'
import { presentCa } from './keys/present.js'

export interface NamedCa {
  name: CaName
  certificate: Certificate
}

/** Without `named`, all that the cluster has. It refuses a CA that certlet cannot change, but not an expired one. */
export function chooseCas(members: readonly Member[], named: readonly CaName[]): { cas: NamedCa[]; notices: string[] } {
  const cas: NamedCa[] = []
  const notices: string[] = []
  for (const name of named.length > 0 ? named : CA_NAMES) {
    const absence = whyAbsent(members, name)
    if (!absence) cas.push({ name, certificate: presentCa(members, name) })
    else if (named.length === 0) notices.push(`The ${CA_WORDS[name]} CA is left out, since ${absence}.`)
    else {
      const hint = `Leave out --ca ${CA_WORDS[name]}.`
      throw new InputError('no-such-ca', `certlet cannot change the ${CA_WORDS[name]} CA, since ${absence}`, hint)
    }
  }
  return { cas, notices }
}

const withEtcd = (members: readonly Member[]): Member[] => members.filter(({ pki }) => componentOf(pki, 'etcd'))

function whyAbsent(members: readonly Member[], name: CaName): string | undefined {
  if (name === 'etcd-ca' && withEtcd(members).length === 0) return 'no control plane runs an etcd member with TLS'
  const isKnown = ({ pki }: Member) => [...pki.cas, ...pki.unreadableCas].some((ca) => ca.name === name)
  return members.some(isKnown) ? undefined : 'no control plane uses one'
}

/** One that is left out would reject the others, or go on trusting a CA that they have dropped. */
export async function requireAllControlPlanes(
  { members, unreachable }: Pick<ControlPlanes, 'members' | 'unreachable'>,
  { unseen }: Pick<Discovery, 'unseen'>,
  names: readonly CaName[],
): Promise<void> {
  const [missing] = [
    ...unreachable.map(({ spec, error }) => ({ name: spec.name, error })),
    ...unseen.filter(({ role }) => role === 'control-plane'),
  ]
  if (missing) {
    const { name, error } = missing
    const cause = `a change of CAs needs every control plane, and ${name} is not reached: ${error.message}`
    const hint = `${hintFor(error, name)} If it is gone for good, remove its Node, its etcd member and its entry in the cluster folder.`
    throw new CertletError('control-plane-unreachable', cause, hint, { cause: error })
  }
  for (const { spec, pki } of members) {
    const [fault] = pki.faults
    if (fault) throw new CertletError(fault.code, `on ${spec.name}, ${fault.message}`, hintFor(fault, spec.name))
  }
  if (names.includes('etcd-ca')) await refuseOtherEtcdMembers(withEtcd(members))
}

async function refuseOtherEtcdMembers(known: readonly Member[]): Promise<void> {
  const sizes = await Promise.all(known.map(({ node, pki }) => etcdSize(node, pki)))
  const size = Math.max(0, ...sizes.map((one) => one ?? 0))
  if (size <= known.length) return
  throw new CertletError(
    'etcd-member-unknown',
    `etcd has ${plural(size, 'member')}, and the control planes that certlet reached run only ${known.length}`,
    'Name the others with --control-plane. Remove one that is gone for good with: etcdctl member remove',
  )
}

/** What a run does to etcd's CA. The API server restarts to gain a CA, but not to lose one. */
export type EtcdChange = 'begin' | 'load' | 'drop'

const ETCD_LOADS =
  'the API will be away for up to a minute at each restart: etcd and the API server must restart to load the etcd CA, ' +
  'and etcd has no member to spare. Pods keep running'
const ETCD_OUTAGES: Record<EtcdChange, string> = {
  begin: `${ETCD_LOADS}. The other CAs need no outage: --ca kubernetes,front-proxy`,
  load: ETCD_LOADS,
  drop: 'the API will pause while etcd restarts to drop a CA, since etcd has no member to spare. Pods keep running',
}

/** To be shown before the first change. An API that is down has no outage to come, and hides the other members. */
export function etcdOutageWarning(
  members: readonly Member[],
  { apiError }: Pick<Discovery, 'apiError'>,
  change: EtcdChange,
): string | undefined {
  return apiError || withEtcd(members).length > 2 ? undefined : ETCD_OUTAGES[change]
}
