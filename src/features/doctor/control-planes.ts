import type { Context } from '../../core/context/context.js'
import { isReplaced, type OwnCas } from '../../core/node/ca-files.js'
import { isExpiring } from '../../core/node/health.js'
import type { RemoteNode } from '../../core/node/remote-node.js'
import type { Reply } from '../../core/node/reply.js'
import type { NodeScript } from '../../core/node/script.js'
import { mapNodes } from '../../core/rollout/each-node.js'
import { DAY, YEAR } from '../../lib/duration.js'
import { messageOf } from '../../lib/errors.js'
import { day, plural, shorten } from '../../lib/text.js'
import { type Certificate, parseCertificates } from '../../lib/x509/certificate.js'
import { type ControlPlaneReport, readControlPlane } from '../trust/index.js'
import type { Audit, Problem } from './audit.js'
import source from './control-planes.sh?raw'
import type { Kubelet } from './kubelet-verdicts.js'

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

/** Logs in to each node that is recorded or labelled as a control plane. Returns the certificates in /etc/kubernetes. */
export async function checkControlPlanes(
  audit: Audit,
  context: Context,
  kubelets: Kubelet[],
): Promise<CertificateFile[]> {
  const { folder, connections, progress, cas } = context
  const labelled = new Set(kubelets.filter(({ node }) => node?.controlPlane).map(({ spec }) => spec))
  const specs = folder.nodes.filter((spec) => spec.role === 'control-plane' || labelled.has(spec))
  if (specs.length === 0)
    audit.note(CHECK, 'absent', 'the folder has no control plane, so /etc/kubernetes was not read')
  const read = async (node: RemoteNode) => ({
    reply: await node.run(READ_CERTIFICATES),
    // A request through a load balancer shows one API server at most, so each is read on its own node.
    trust: await readControlPlane(node).catch(() => undefined),
  })
  const results = await mapNodes(progress, specs, async (spec) => ({
    name: spec.name,
    found: await connections.use(spec, read).catch(messageOf),
  }))
  const files = results.flatMap(({ name, found }) => {
    if (typeof found === 'string') {
      audit.note(CHECK, 'unchecked', 'the certificates of control planes could not be checked', name, found)
      return []
    }
    if (found.trust) checkLoadedBundle(audit, found.trust, cas)
    return judgeFiles(audit, name, found.reply)
  })
  const [first] = files.toSorted((a, b) => +a.notAfter - +b.notAfter)
  if (first && files.every(({ status }) => status === 'ok')) {
    const count = plural(files.length, 'certificate')
    audit.note(CHECK, 'ok', `${count} under /etc/kubernetes; the first expires on ${day(first.notAfter)}`)
  }
  return files
}

function checkLoadedBundle(audit: Audit, { name, ca: held, server }: ControlPlaneReport, cas: OwnCas): void {
  if (!server?.isBundle) return
  const { trusted = [], loaded } = server
  if (trusted.length === 0 || !loaded) audit.report('api-server-lacks-bundle', name)
  const replaced = trusted.find((ca) => !cas.everHad(ca) && isReplaced(ca, held?.replaced ?? []))
  if (replaced) audit.report('api-server-trusts-replaced-ca', name, replaced.subject)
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
