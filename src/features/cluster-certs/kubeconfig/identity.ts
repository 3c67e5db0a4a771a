// Whom a new kubeconfig is for.
import { DAY, YEAR } from '../../../lib/duration.js'
import { InputError } from '../../../lib/errors.js'
import { printable, quoted } from '../../../lib/text.js'
import type { Identity } from '../../../lib/x509/subject.js'

/** RBAC does not apply to this group, so nothing can take its rights away before the certificate ends. */
const MASTERS = 'system:masters'
/** kubeadm binds it to cluster-admin from 1.29. */
export const ADMINS = 'kubeadm:cluster-admins'
const MAX_NAME_LENGTH = 256

export interface Grant extends Identity {
  lifetimeMs: number
}

/** From --as and --as-group. Undefined for the admin. */
export function parseIdentity(user: string | undefined, groups: readonly string[] = []): Identity | undefined {
  const names = [...new Set(groups.map((group) => parseName('as-group', group)))]
  if (names.includes(MASTERS)) {
    const hint = `Use --as-group ${ADMINS}, or a group of your own that a ClusterRoleBinding gives its rights.`
    throw new InputError('bad-flag', `--as-group ${MASTERS} is refused: its rights can never be taken away`, hint)
  }
  if (user !== undefined) return { user: parseName('as', user), groups: names }
  if (names.length > 0) throw new InputError('usage', '--as-group needs --as', 'Name the user with --as.')
  return undefined
}

function parseName(flag: string, text: string): string {
  const name = text.trim()
  if (name !== '' && name.length <= MAX_NAME_LENGTH && printable(name) === name) return name
  const hint = `Use 1 to ${MAX_NAME_LENGTH} characters, with no control characters.`
  throw new InputError('bad-flag', `--${flag} ${quoted(text)} is not a name`, hint)
}

/** `admin` is what admin.conf grants, if it can be read. `needsBinding` says that ADMINS may have no rights yet. */
export function defaultGrant(asked: Identity | undefined, admin: Grant | undefined): Grant & { needsBinding: boolean } {
  if (asked) return { ...asked, lifetimeMs: 30 * DAY, needsBinding: false }
  if (!admin) return { user: 'kubernetes-admin', groups: [ADMINS], lifetimeMs: YEAR, needsBinding: true }
  return { ...admin, groups: withoutMasters(admin.groups), needsBinding: admin.groups.includes(MASTERS) }
}

export const withoutMasters = (groups: readonly string[]): string[] => [
  ...new Set(groups.map((group) => (group === MASTERS ? ADMINS : group))),
]
