// What repairs a certificate. `cluster status` and `doctor` both say this.
import { relative } from 'node:path'
import { shellWord } from '../../../lib/text.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { identityOf } from '../../../lib/x509/subject.js'
import type { ClusterContext } from '../access/flags.js'
import type { Member } from '../access/member.js'
import { loginFlagsOf } from '../access/repeat-flags.js'
import { withoutMasters } from '../kubeconfig/identity.js'
import { leafOf } from '../lookup.js'
import type { RemedyContext, StatusRow } from './report.js'

export interface Repair {
  row: StatusRow
  remedy: string
}

export function remedyContextOf(
  { accessFlags = '', folder }: ClusterContext,
  members: readonly Member[],
): RemedyContext {
  const [admin] = members.flatMap(({ pki }) => leafOf(pki, 'admin.conf')?.chain ?? [])
  const dir = folder.exists ? relative('.', folder.dir) : ''
  return {
    accessFlags,
    adminUser: admin && identityOf(admin).user,
    dirFlag: dir && ` --dir ${shellWord(dir)}`,
    loginFlags: members[0] ? loginFlagsOf(members[0].spec) : '',
    hasFolder: folder.exists,
  }
}

export const renewCommand = ({ accessFlags }: RemedyContext, { onlyDue }: { onlyDue: boolean }): string =>
  `certlet cluster renew${onlyDue ? ' --if-needed' : ''}${accessFlags}`

/** Gives a login in the operator's `file` a new certificate, for the same user. */
export function updateCommand(file: string, old: Certificate, { adminUser, accessFlags }: RemedyContext): string {
  const { user, groups } = identityOf(old)
  const groupFlags = withoutMasters(groups)
    .map((group) => ` --as-group ${shellWord(group)}`)
    .join('')
  const identity = user === adminUser ? '' : ` --as ${shellWord(user)}${groupFlags}`
  return `certlet cluster kubeconfig --update ${shellWord(file)}${identity}${accessFlags}`
}

/** The rows that are not ok, the most urgent first. One command serves all that `cluster renew` repairs. */
export function repairsFor(rows: readonly StatusRow[], context: RemedyContext): Repair[] {
  const broken = rows.filter(isBrokenLeaf)
  const renew = renewCommand(context, { onlyDue: broken.length === 0 })
  const brokenNodes = new Set(broken.map(({ node }) => node))
  // A process is down because of its node's certificates, and the renewal starts it.
  const remedyOf = (row: StatusRow): string =>
    row.status === 'not-serving' && brokenNodes.has(row.node) ? renew : (otherRemedy(row, context) ?? renew)
  return rows
    .filter(({ status }) => status !== 'ok')
    .toSorted((a, b) => urgencyOf(a) - urgencyOf(b))
    .map((row) => ({ row, remedy: remedyOf(row) }))
}

const isBrokenLeaf = ({ kind, status }: StatusRow): boolean =>
  (kind === 'leaf' || kind === 'loopback') && (status === 'expired' || status === 'key-mismatch')

/** Undefined for what `cluster renew` repairs. */
function otherRemedy(row: StatusRow, context: RemedyContext): string | undefined {
  const { kind, name, status, path, certificate } = row
  if (status === 'not-serving') return "see why the process is down, in its log or the kubelet's"
  if (!certificate) return 'correct the file, or restore it from a backup'
  if (status === 'unchecked') return 'install openssl on the node'
  if (kind === 'kubelet-serving') return rotateCommand(context)
  if (kind === 'kubeconfig' && status === 'untrusted') return "choose this cluster's with --kubeconfig or --context"
  if (kind === 'kubeconfig') return updateCommand(path, certificate, context)
  if (path.endsWith('/kubelet-ca.crt')) return `certlet pki rotate${context.dirFlag}`
  if (kind === 'other') return 'renew it with the tool that made it, or delete it if nothing reads it'
  if (kind === 'ca' && status === 'key-mismatch') return "restore the CA's key from a backup or another control plane"
  if (kind === 'ca') return 'replace the CA by hand: neither kubeadm nor certlet renews one'
  if (status === 'untrusted' && name !== 'kubelet.conf') return 'have its CA sign a new one, with kubeadm certs renew'
  return undefined
}

const rotateCommand = ({ hasFolder, dirFlag, loginFlags }: RemedyContext): string =>
  hasFolder
    ? `certlet certs rotate --if-needed${dirFlag}`
    : `certlet pki init && certlet node import --from-cluster${loginFlags} && certlet certs rotate`

/** Lower is sooner. Little else can be repaired while the cluster's own certificates are expired. */
function urgencyOf({ kind, status }: StatusRow): number {
  if (kind === 'kubelet-serving' || kind === 'other') return 5
  if (kind === 'kubeconfig') return 3
  if (status === 'expired' || status === 'unreadable' || status === 'key-mismatch') return kind === 'ca' ? 0 : 1
  return kind === 'ca' || status === 'not-serving' || status === 'unchecked' ? 4 : 2
}
