// The audit when the kubeconfig leads nowhere. Expired certificates are the usual cause, and a login shows them.
import { CertletError, InputError } from '../../lib/errors.js'
import type { Kubeconfig } from '../../lib/kube/kubeconfig.js'
import { day, quoted } from '../../lib/text.js'
import { sharesCa } from '../../lib/x509/ca-identity.js'
import { parseCertificatesOrNone } from '../../lib/x509/certificate.js'
import type { ClusterContext } from '../cluster-certs/index.js'
import { API_CHECK, AuditResults } from './audit.js'
import { checkClusterCertificates } from './cluster-certificates.js'
import { type Survey, surveyCluster } from './control-planes.js'
import { checkSecrets } from './inventory.js'
import type { Diagnosis } from './report.js'

const MAY_BE_EXPIRY = ['no-kubeconfig', 'api-unreachable', 'api-untrusted', 'api-unauthorized', 'api-failed']
const NAME_A_CONTROL_PLANE = 'To see whether certificates have expired: certlet doctor --control-plane USER@HOST'

/** Throws `failure`, with what is known of its cause, unless a control plane can be read. */
export async function auditWithoutApi(
  failure: CertletError,
  context: ClusterContext | undefined,
  config?: Kubeconfig,
): Promise<Diagnosis> {
  const [login] = parseCertificatesOrNone(config?.tls.cert ?? '')
  const hasExpired = login !== undefined && login.notAfter < new Date()
  if (!hasExpired && !MAY_BE_EXPIRY.includes(failure.code)) throw failure
  const cause = failure.message + (hasExpired ? `; the kubeconfig's certificate expired on ${day(login.notAfter)}` : '')
  const survey = context && (await surveyCluster(context, []))
  if (survey && survey.status.rows.length > 0) return diagnoseBySurvey(cause, survey, context)

  const [unread] = survey?.status.unseen ?? []
  const next = unread
    ? `${unread.name} could not be read either: ${unread.error.message}. ${unread.error.hint}`
    : NAME_A_CONTROL_PLANE
  // With no kubeconfig at all, the login is what the operator relied on.
  const Kind = failure instanceof InputError && !context?.named?.length ? InputError : CertletError
  throw new Kind(failure.code, cause, `${failure.hint} ${next}`, { cause: failure })
}

export function diagnoseBySurvey(whyNoApi: string, { status }: Survey, context: ClusterContext): Diagnosis {
  const audit = new AuditResults()
  audit.note(API_CHECK, 'unchecked', `the API could not be used: ${whyNoApi}`)
  const files = checkClusterCertificates(audit, status, { hasApi: false })
  if (context.folder.exists) checkSecrets(audit, context.folder)
  const judgedAgainst = context.folder.exists ? 'folder' : 'cluster-ca'
  return { judgedAgainst, nodes: [], examined: 0, files, findings: audit.findings, notes: audit.notes }
}

/** The shell's kubeconfig may lead to any cluster. One that names no CA cannot be told apart, and is believed. */
export function otherClusterError({ context, tls }: Kubeconfig, { clusterCas }: Survey): InputError | undefined {
  const trusted = parseCertificatesOrNone(tls.ca ?? '')
  if (trusted.length === 0 || clusterCas.length === 0) return undefined
  if (sharesCa(trusted, clusterCas)) return undefined
  const cause = `context ${quoted(context)} has another CA than the control planes`
  return new InputError('other-cluster', cause, 'Choose their cluster with --kubeconfig or --context.')
}
