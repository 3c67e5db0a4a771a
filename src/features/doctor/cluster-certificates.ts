// The inventory of `cluster status`, as findings and notes. Its verdicts and its fixes are taken as they are.
import { hintFor } from '../../core/cli/results.js'
import { namesOf } from '../../lib/collections.js'
import { day } from '../../lib/text.js'
import {
  type ClusterStatus,
  clusterRotationStatus,
  isOtherKindOfHost,
  repairsFor,
  type StatusRow,
  type UnseenNode,
} from '../cluster-certs/index.js'
import { type AuditResults, type FindingCode, problemFor } from './audit.js'

export interface CertificateFile {
  /** Null for the operator's kubeconfig. */
  node: string | null
  path: string
  subject: string
  notAfter: Date
  status: StatusRow['status']
}

const CHECK = 'control-planes'
const PREDICATES: Record<Exclude<StatusRow['status'], 'ok' | 'unchecked'>, string> = {
  expired: 'have expired',
  expiring: 'expire soon',
  stale: 'are not the ones that their processes use',
  unreadable: 'cannot be read',
  'key-mismatch': 'do not match their keys',
  untrusted: 'fail verification',
  'not-serving': 'are not being served',
}

const BY_CAUSE: Partial<Record<NonNullable<StatusRow['cause']>, FindingCode>> = {
  'outdated-copy': 'ca-copy-outdated',
  'cross-certificate': 'cross-certificate-missing',
  'csr-signer': 'controller-manager-wrong-ca',
  'old-pod': 'pod-ca-stale',
}

/** With the API, doctor judges what kubelets serve more closely, and the kubeconfig is known to be accepted. */
const isSettledByApi = ({ kind, status, cause }: StatusRow): boolean =>
  kind === 'kubelet-serving' || (kind === 'kubeconfig' && status === 'untrusted' && !cause)

export function checkClusterCertificates(
  audit: AuditResults,
  status: ClusterStatus,
  { hasApi }: { hasApi: boolean },
): CertificateFile[] {
  const rows = status.rows.filter((row) => !(hasApi && isSettledByApi(row)))
  for (const { row, remedy } of repairsFor(rows, status)) reportRow(audit, row, remedy)
  reportRotation(audit, status)
  for (const row of status.backups.filter((backup) => backup.status !== 'ok'))
    audit.note(CHECK, 'advice', 'backups hold old certificates', placeOf(row), detailOf(row))
  for (const node of status.unseen) noteUnseen(audit, node)
  for (const warning of status.warnings) audit.note(CHECK, 'advice', warning)
  if (status.clusterError && status.rows.some(({ kind }) => kind === 'leaf'))
    audit.note(CHECK, 'unchecked', `the control planes cannot list the Nodes: ${status.clusterError.message}`)
  const first = rows[0]?.certificate
  if (first && rows.every((row) => row.status === 'ok'))
    audit.note(CHECK, 'ok', `the cluster's own certificates are valid; the first expires on ${day(first.notAfter)}`)
  return [...rows, ...status.backups].flatMap(fileOf)
}

/** Until it ends, nothing is renewed automatically, and a login of the old CA may still be accepted. */
function reportRotation(audit: AuditResults, status: ClusterStatus): void {
  if (!status.caRotation) return
  const { stage, began, cas, detail, next } = clusterRotationStatus(status.caRotation, status.accessFlags)
  audit.report(
    problemFor('ca-rotation-open', next),
    namesOf(cas).join(', '),
    `begun on ${day(new Date(began))}; ${stage}: ${detail}`,
  )
}

function reportRow(audit: AuditResults, row: StatusRow, fix: string): void {
  const { status } = row
  if (status === 'ok') return
  const about = [placeOf(row), detailOf(row)] as const
  const [prefix, what] = categoryOf(row)
  const code = row.cause && BY_CAUSE[row.cause]
  const unchecked = row.kind === 'pod' ? 'pods' : 'files on nodes'
  if (status === 'unchecked') audit.note(CHECK, 'unchecked', `${unchecked} could not be checked`, ...about)
  else if (code) audit.report(problemFor(code, fix), ...about)
  else audit.report({ code: `${prefix}-${status}`, message: `${what} ${PREDICATES[status]}`, fix }, ...about)
}

function categoryOf({ kind, name, path, certificate }: StatusRow): [codePrefix: string, what: string] {
  if (kind === 'kubeconfig') return ['kubeconfig', 'certificates in your kubeconfig']
  if (kind === 'kubelet-serving') return ['kubelet', "kubelets' serving certificates"]
  if (name === 'kubelet.conf') return ['kubelet-conf', "kubelets' logins"]
  if (path.endsWith('/kubelet-ca.crt')) return ['kubelet-ca', 'kubelet CAs on control planes']
  if (kind === 'ca' || certificate?.isCa) return ['control-plane-ca', "the cluster's CAs"]
  return ['control-plane-cert', 'certificates on control planes']
}

const placeOf = ({ node, name, path }: StatusRow): string => [node, path || name].filter(Boolean).join(':')

function detailOf({ certificate, status, detail }: StatusRow): string | undefined {
  const isByDate = status === 'expired' || status === 'expiring'
  return isByDate && certificate ? `${certificate.subject}, ${day(certificate.notAfter)}` : detail
}

/** Where certlet is not meant to log in, or the folder's own findings name the node, the audit is not incomplete. */
function noteUnseen(audit: AuditResults, { name, reason, error }: UnseenNode): void {
  if (isOtherKindOfHost(error)) {
    audit.note(CHECK, 'absent', "control planes are not kubeadm's, so only /etc/kubernetes was read", name)
  } else if (reason === 'unreachable') {
    const detail = `${error.message}. ${hintFor(error, name)}`
    audit.note(CHECK, 'unchecked', 'the certificates of nodes could not be checked', name, detail)
  } else {
    audit.note(CHECK, 'advice', "certlet does not log in to some nodes, so their kubelets' logins are unknown", name)
  }
}

function fileOf({ node, kind, path, certificate, status }: StatusRow): CertificateFile[] {
  if (!certificate || path === '' || kind === 'pod') return []
  return [{ node: node || null, path, subject: certificate.subject, notAfter: certificate.notAfter, status }]
}
