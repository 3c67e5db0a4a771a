// A node's part of the inventory: one row for each certificate.
import { posix } from 'node:path'
import { DEFAULT_CERT_DIR } from '../../../core/node/kubelet.js'
import { printable } from '../../../lib/text.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import type { CaFile, NodePki } from '../model.js'
import { judgeDates, judgeSelfRenewing, staleVerdict, statusOf, type Verdict } from './judge.js'

export interface PkiRow extends Verdict {
  node: string
  name: string
  kind: 'ca' | 'leaf' | 'loopback' | 'kubelet-serving'
  /** Empty for the loopback certificate, which is in no file. */
  path: string
  /** The one in the file. Undefined if that cannot be read. */
  certificate: Certificate | undefined
  /** Set only if the process is known to hold another. */
  inUse: Certificate | undefined
}

type Row = Omit<PkiRow, 'node' | 'inUse'> & Partial<Pick<PkiRow, 'inUse'>>

export function rowsOf(node: string, pki: NodePki, now: Date): PkiRow[] {
  const rows = [...caRows(pki, now), ...leafRows(pki, now), ...loopbackRows(pki, now), ...kubeletServingRows(pki, now)]
  return rows.map((row) => ({ node, inUse: undefined, ...row }))
}

function caRows({ cas, unreadableCas }: NodePki, now: Date): Row[] {
  const unreadable = unreadableCas.map(({ name, path, problem }): Row => {
    return { name, kind: 'ca', path, certificate: undefined, status: 'unreadable', detail: problem }
  })
  const readable = cas.flatMap((ca) =>
    ca.certificates.map((certificate): Row => {
      return { name: ca.name, kind: 'ca', path: ca.path, certificate, ...judgeCa(ca, certificate, now) }
    }),
  )
  return [...readable, ...unreadable]
}

function judgeCa({ key, certificates }: CaFile, certificate: Certificate, now: Date): Verdict {
  const dates = judgeDates(certificate, now)
  if (dates.status === 'expired' || certificate !== certificates[0] || !key || key.matches) return dates
  return { status: 'key-mismatch', detail: `${printable(key.path)} is damaged, encrypted, or another CA's key` }
}

function leafRows(pki: NodePki, now: Date): Row[] {
  return pki.leaves.map((leaf) => ({
    name: leaf.name,
    kind: 'leaf',
    path: leaf.path,
    certificate: leaf.chain[0],
    inUse: leaf.isStale ? leaf.served : undefined,
    ...statusOf(pki, leaf, now),
  }))
}

function loopbackRows({ loopback, leaves }: NodePki, now: Date): Row[] {
  const row = { name: 'apiserver-loopback', kind: 'loopback', path: '', certificate: loopback } as const
  if (loopback) return [{ ...row, ...judgeDates(loopback, now) }]
  // An API server that is down makes a new one at its start.
  const isServing = leaves.some(({ name, served }) => name === 'apiserver' && served)
  return isServing ? [{ ...row, status: 'not-serving', detail: 'the API server did not show it in a handshake' }] : []
}

/** Only its dates, and whether it is served. `certs status` judges its issuer and its names. */
function kubeletServingRows({ facts, kubeletServing: served, leaves }: NodePki, now: Date): Row[] {
  const { certFile, certDir = DEFAULT_CERT_DIR, serverTlsBootstrap } = facts.kubelet
  const path = certFile ?? posix.join(certDir, serverTlsBootstrap ? 'kubelet-server-current.pem' : 'kubelet.crt')
  const [installed] = certFile || serverTlsBootstrap ? [] : facts.installed.chain
  const row = { name: 'kubelet-serving', kind: 'kubelet-serving', path, certificate: installed ?? served } as const
  if (!served) {
    if (!leaves.some(({ name }) => name === 'kubelet.conf')) return []
    const detail = facts.listener ? 'no handshake with the kubelet succeeded' : 'the kubelet is not running'
    return [{ ...row, status: 'not-serving', detail }]
  }
  if (installed && installed.fingerprint !== served.fingerprint) {
    return [{ ...row, inUse: served, ...staleVerdict('kubelet', served, now) }]
  }
  const dates = judgeDates(served, now)
  return [{ ...row, ...(serverTlsBootstrap && dates.status === 'expiring' ? judgeSelfRenewing(served, now) : dates) }]
}
