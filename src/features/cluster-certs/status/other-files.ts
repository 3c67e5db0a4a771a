// The certificates under /etc/kubernetes that are not kubeadm's, such as a webhook's or the kubelet CA.
import type { RemoteNode } from '../../../core/node/remote-node.js'
import type { Reply } from '../../../core/node/reply.js'
import type { NodeScript } from '../../../core/node/script.js'
import { DAY } from '../../../lib/duration.js'
import { printable, shorten } from '../../../lib/text.js'
import { type Certificate, parseCertificatesOrNone } from '../../../lib/x509/certificate.js'
import { judgeDates, type Verdict } from '../inventory/judge.js'
import source from './other-files.sh?raw'
import type { StatusRow } from './report.js'

export const READ_CERTIFICATES: NodeScript = { entry: 'emit_kubernetes_certificates', sources: [source] }
const MAX_FILE_TEXT = 1024 * 1024
// Copies that kubeadm, certlet and people leave behind when they renew. Nothing reads them.
const BACKUP_PATH = /^\/etc\/kubernetes\/tmp\/|\.certlet-|backup|[._-](?:bak|old|orig)\b/

export const isBackup = ({ kind, path }: StatusRow): boolean => kind === 'other' && BACKUP_PATH.test(path)

/** Leaves out what is among the node's `known` rows, under any path. */
export async function readOtherFiles(node: RemoteNode, known: readonly StatusRow[], name: string, now: Date) {
  const fingerprints = new Set(known.map(({ certificate }) => certificate?.fingerprint))
  const unreadable = new Set(known.filter(({ certificate }) => !certificate).map(({ path }) => path))
  return otherRows(await node.run(READ_CERTIFICATES), name, now).filter(({ certificate, path }) =>
    certificate ? !fingerprints.has(certificate.fingerprint) : !unreadable.has(path),
  )
}

function otherRows(reply: Reply, node: string, now: Date): StatusRow[] {
  const about = (text: string) => {
    const path = printable(shorten(text.split('\n', 1)[0] ?? ''))
    return { node, kind: 'other', name: path.replace('/etc/kubernetes/', ''), path, inUse: undefined } as const
  }
  const unchecked = (text: string, detail: string): StatusRow => {
    return { ...about(text), certificate: undefined, status: 'unchecked', detail }
  }
  const judged = reply.all('file').flatMap((text): StatusRow[] => {
    if (text.length > MAX_FILE_TEXT) return [unchecked(text, 'it is larger than 1 MiB')]
    const certificates = parseCertificatesOrNone(text)
    if (certificates.length === 0) return [unchecked(text, 'its certificate cannot be decoded')]
    return certificates.map((certificate) => ({ ...about(text), certificate, ...judgeOther(certificate, now) }))
  })
  return [...reply.all('unreadable').map((text) => unchecked(text, 'not all of it can be read')), ...judged]
}

/** Another tool renews such a leaf on its own schedule, so only its last month is an alarm. */
function judgeOther(certificate: Certificate, now: Date): Verdict {
  const verdict = judgeDates(certificate, now)
  const hasTime = !certificate.isCa && certificate.notAfter.getTime() - now.getTime() > 30 * DAY
  return hasTime && verdict.status === 'expiring' ? { status: 'ok' } : verdict
}
