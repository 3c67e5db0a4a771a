// What repairs a certificate. `cluster status` and `doctor` both say this.
import { relative } from 'node:path'
import { shellWord } from '../../../lib/text.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { identityOf } from '../../../lib/x509/subject.js'
import type { ClusterContext } from '../access/flags.js'
import type { Member } from '../access/member.js'
import { loginFlagsOf } from '../access/repeat-flags.js'
import { clusterRotationStatus } from '../ca/status.js'
import { withoutMasters } from '../kubeconfig/identity.js'
import { leafOf } from '../lookup.js'
import { continueCommand, endingCaRemedies } from './ca-remedy.js'
import type { RemedyContext, StatusRow } from './report.js'

const WRITE_ADMIN_CONF = "write it anew on that node: kubeadm init phase kubeconfig admin, with the cluster's --config"
const RESTART_PODS = 'restart those pods, as with kubectl rollout restart; --verbose lists them'
export const REPLACE_CA_DATA = "put a control plane's ca.crt in that kubeconfig, with kubectl config set-cluster"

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

/** During a rotation `--if-needed` pauses, and a renewal is possible only in `overlap`. */
export function renewCommand(context: RemedyContext, { onlyDue = false, names = [] as readonly string[] }): string {
  const { caRotation, accessFlags } = context
  if (caRotation && caRotation.stage !== 'overlap') return clusterRotationStatus(caRotation, accessFlags).next
  const words = [...(onlyDue && !caRotation ? ['--if-needed'] : []), ...names.map(shellWord)]
  return ['certlet cluster renew', ...words].join(' ') + accessFlags
}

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
  const ofEndingCa = endingCaRemedies(rows, context)
  const ofCause = causeRemedies(rows, context)
  // A process is down because of its node's certificates, and the renewal starts it.
  const remedyOf = (row: StatusRow): string => {
    if (row.status !== 'not-serving') return otherRemedy(row, context) ?? renew
    if (brokenNodes.has(row.node)) return renew
    if (row.kind === 'kubelet-serving')
      return `see whether the kubelet is down, or was denied a certificate: certlet doctor${context.accessFlags}`
    if (!waitsForQuorum(rows, row.node)) return "see why the process is down, in its log or the kubelet's"
    return broken.length > 0 ? renew : 'etcd waits for its other members: run this again, and name every control plane'
  }
  return rows
    .filter(({ status }) => status !== 'ok')
    .toSorted((a, b) => urgencyOf(a) - urgencyOf(b))
    .map((row) => ({ row, remedy: ofCause(row) ?? ofEndingCa(row) ?? remedyOf(row) }))
}

/** Gives the remedy for a row with a `cause`. One command serves all the nodes that have missed a change of CAs. */
function causeRemedies(rows: readonly StatusRow[], context: RemedyContext) {
  const isBehind = ({ node, kind, cause }: StatusRow): boolean =>
    node !== '' && kind !== 'other' && cause !== undefined && cause !== 'missing'
  const behind = new Set(rows.filter(isBehind).map(({ node }) => node))
  // A retired CA's login vouches only for a node that is named.
  const renew = renewCommand(context, { names: [...behind].sort() })
  const unfinished = context.caRotation ? undefined : continueCommand(context)
  return (row: StatusRow): string | undefined => {
    const { kind, cause, status, node } = row
    if (cause === 'missing') return WRITE_ADMIN_CONF
    if (kind === 'pod') return status === 'unchecked' ? 'run this again once the pods can be listed' : RESTART_PODS
    if (kind === 'kubeconfig' && cause) return kubeconfigRemedy(row, rows, context)
    if (kind === 'ca-copy' || isBehind(row)) return unfinished ?? renew
    // Its leaves fail because of its outdated CA.
    return behind.has(node) && kind === 'leaf' && row.certificate ? (unfinished ?? renew) : undefined
  }
}

/** `--update` gives a kubeconfig the cluster's CA along with a new login. */
function kubeconfigRemedy({ path }: StatusRow, rows: readonly StatusRow[], context: RemedyContext): string {
  const isLogin = (row: StatusRow) => row.kind === 'kubeconfig' && row.name === 'kubeconfig' && row.path === path
  const login = rows.find(isLogin)?.certificate
  return login ? updateCommand(path, login, context) : REPLACE_CA_DATA
}

/** A renewal replaces it, or says how to. */
const isLostLogin = ({ name, status }: StatusRow): boolean => name === 'kubelet.conf' && status === 'unreadable'

const isBrokenLeaf = (row: StatusRow): boolean =>
  isLostLogin(row) || (['leaf', 'loopback'].includes(row.kind) && ['expired', 'key-mismatch'].includes(row.status))

/** An etcd that has started without a quorum answers its peers, but no client. */
function waitsForQuorum(rows: readonly StatusRow[], node: string): boolean {
  const statusOf = (name: string) => rows.find((row) => row.node === node && row.name === name)?.status
  return statusOf('etcd-server') === 'not-serving' && statusOf('etcd-peer') === 'ok'
}

/** Undefined for what `cluster renew` repairs. */
function otherRemedy(row: StatusRow, context: RemedyContext): string | undefined {
  const { kind, name, status, path, certificate } = row
  if (isLostLogin(row)) return undefined
  if (!certificate) return 'correct the file, or restore it from a backup'
  if (status === 'unchecked') return 'install openssl on the node'
  if (kind === 'kubelet-serving') return rotateCommand(context)
  if (kind === 'kubeconfig' && status === 'untrusted') return "choose this cluster's with --kubeconfig or --context"
  if (kind === 'kubeconfig') return updateCommand(path, certificate, context)
  if (path.endsWith('/kubelet-ca.crt')) return `certlet pki rotate${context.dirFlag}`
  if (kind === 'other') return 'renew it with the tool that made it, or delete it if nothing reads it'
  if (kind === 'ca' && status === 'key-mismatch') return "restore the CA's key from a backup or another control plane"
  if (kind === 'ca') return 'have its issuer renew it: certlet extends only a self-signed CA whose key it finds'
  if (status === 'untrusted' && name !== 'kubelet.conf') return 'have its CA sign a new one, with kubeadm certs renew'
  return undefined
}

const rotateCommand = ({ hasFolder, dirFlag, loginFlags }: RemedyContext): string =>
  hasFolder
    ? `certlet certs rotate --if-needed${dirFlag}`
    : `certlet pki init && certlet node import --from-cluster${loginFlags} && certlet certs rotate`

/** Lower is sooner. Little else can be repaired while the cluster's own certificates are expired. */
function urgencyOf({ kind, status }: StatusRow): number {
  if (kind === 'kubelet-serving' || kind === 'other' || kind === 'pod') return 5
  if (kind === 'kubeconfig') return 3
  if (status === 'expired' || status === 'unreadable' || status === 'key-mismatch') return kind === 'ca' ? 0 : 1
  return kind === 'ca' || status === 'not-serving' || status === 'unchecked' ? 4 : 2
}
