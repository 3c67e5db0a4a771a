import type { Context } from '../../core/context/context.js'
import { CONCURRENCY } from '../../core/context/node-connections.js'
import type { NodeSpec } from '../../core/folder/model.js'
import { isExpiring } from '../../core/node/health.js'
import type { Reply } from '../../core/node/reply.js'
import type { NodeScript } from '../../core/node/script.js'
import { inParallel } from '../../core/rollout/limits.js'
import { DAY, YEAR } from '../../lib/duration.js'
import { messageOf } from '../../lib/errors.js'
import { day, plural, shorten } from '../../lib/text.js'
import { type Certificate, parseCertificates } from '../../lib/x509/certificate.js'
import type { Audit, Problem } from './audit.js'
import source from './control-plane-files.sh?raw'

export interface CertificateFile {
  node: string
  path: string
  subject: string
  notAfter: Date
  status: 'expired' | 'expiring' | 'ok'
}

export const READ_CERTIFICATES: NodeScript = { entry: 'emit_kubernetes_certificates', sources: [source] }
const CHECK = 'control-planes'
const MAX_FILE_TEXT = 1024 * 1024
// Copies that kubeadm and people leave behind when they renew. Nothing reads them.
const BACKUP_PATH = /^\/etc\/kubernetes\/tmp\/|backup|[._-](?:bak|old|orig)\b/

/** The expiry of every certificate under /etc/kubernetes. */
export async function checkControlPlaneFiles(
  audit: Audit,
  { connections, progress }: Pick<Context, 'connections' | 'progress'>,
  specs: readonly NodeSpec[],
): Promise<CertificateFile[]> {
  if (specs.length === 0)
    audit.note(CHECK, 'absent', 'the folder has no control plane, so /etc/kubernetes was not read')
  progress.begin(specs.length)
  const replies = await inParallel(specs, CONCURRENCY, async (spec) => {
    const reply = await connections.use(spec, (node) => node.run(READ_CERTIFICATES)).catch(messageOf)
    progress.finish(spec.name)
    return { node: spec.name, reply }
  })
  const files = replies.flatMap(({ node, reply }) => {
    if (typeof reply !== 'string') return judgeFiles(audit, node, reply)
    audit.note(CHECK, 'unchecked', 'the certificates of control planes could not be checked', node, reply)
    return []
  })
  const [first] = files.filter(({ status }) => status === 'ok').sort((a, b) => +a.notAfter - +b.notAfter)
  if (first && files.every(({ status }) => status === 'ok')) {
    const count = plural(files.length, 'certificate')
    audit.note(CHECK, 'ok', `${count} under /etc/kubernetes; the first expires on ${day(first.notAfter)}`)
  }
  return files
}

function judgeFiles(audit: Audit, node: string, reply: Reply): CertificateFile[] {
  const unread = (path: string, why: string): void =>
    audit.note(CHECK, 'unchecked', 'files on control planes could not be checked', `${node}:${shorten(path)}`, why)
  for (const path of reply.all('unreadable')) unread(path.trim(), 'not all of it can be read')
  if (!reply.has('file') && !reply.has('unreadable'))
    audit.note(CHECK, 'absent', 'control planes have no certificate under /etc/kubernetes', node)

  return reply.all('file').flatMap((text) => {
    const path = shorten(text.split('\n', 1)[0] ?? '')
    try {
      if (text.length > MAX_FILE_TEXT) throw new Error('it is larger than 1 MiB')
      const certificates = parseCertificates(text)
      if (certificates.length === 0) throw new Error('its certificate cannot be decoded')
      return certificates.map((certificate) => {
        const { subject, notAfter } = certificate
        const status = statusOf(certificate, new Date())
        if (status !== 'ok') {
          const about = [`${node}:${path}`, `${subject}, ${day(notAfter)}`] as const
          if (BACKUP_PATH.test(path)) audit.note(CHECK, 'advice', 'backups hold old certificates', ...about)
          else audit.report(problemOf(path, certificate, status), ...about)
        }
        return { node, path, subject, notAfter, status }
      })
    } catch (error) {
      unread(path, messageOf(error))
      return []
    }
  })
}

/** kubeadm renews at each upgrade, so a third of a year left is no alarm. Replacing a CA takes planning. */
function statusOf(certificate: Certificate, now: Date): CertificateFile['status'] {
  const left = certificate.notAfter.getTime() - now.getTime()
  if (left < 0) return 'expired'
  return left < (certificate.isCa ? YEAR : 30 * DAY) && isExpiring(certificate, now) ? 'expiring' : 'ok'
}

function problemOf(path: string, { isCa }: Certificate, status: 'expired' | 'expiring'): Problem {
  const problem = (code: string, what: string, fix: string): Problem => ({
    code: `${code}-${status}`,
    message: `${what} on control planes ${status === 'expired' ? 'have expired' : 'expire soon'}`,
    fix,
  })
  if (path.endsWith('/kubelet-ca.crt')) return problem('kubelet-ca', 'kubelet CAs', 'certlet pki rotate')
  const renew = "kubeadm certs renew all, then restart the control plane's static pods"
  if (isCa)
    return problem('control-plane-ca', 'CAs', `kubeadm cannot renew a CA: replace it by hand, then run ${renew}`)
  // kubeadm certs renew skips this file, which should point at the pair that the kubelet renews itself.
  if (path.endsWith('/kubelet.conf'))
    return problem('kubelet-conf', 'certificates in kubelet.conf', 'on each: kubeadm init phase kubelet-finalize all')
  return problem('control-plane-cert', 'certificates', `on each: ${renew}`)
}
