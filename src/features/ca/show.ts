import { existsSync } from 'node:fs'
import { readCaHistory } from '../../core/folder/ca-rotation.js'
import {
  caCertificatePath,
  caKeyPath,
  caProblem,
  caWarnings,
  checkCaKey,
  readBundle,
} from '../../core/folder/ca-store.js'
import { ClusterFolder } from '../../core/folder/folder.js'
import { asCertletError, type CertletError } from '../../lib/errors.js'
import type { Certificate } from '../../lib/x509/certificate.js'
import { describeKey } from '../../lib/x509/keys.js'
import { type RotationStatus, rotationStatus } from './rotation/describe.js'

export type KeyStatus = 'matches' | 'encrypted' | 'vault' | 'missing' | 'mismatched' | 'unusable'

export interface CaSummary {
  subject: string
  key: string
  serial: string
  notBefore: string
  notAfter: string
  fingerprint: string
  /** Null if there is no limit. */
  pathLength: number | null
}

export interface PkiState {
  certificate: Certificate
  /** Those that follow it in the bundle. */
  others: Certificate[]
  file: string
  keyStatus: KeyStatus
  nodes: number
  issued: number
  /** What would stop this folder from signing, other than an absent key. */
  problems: CertletError[]
  cautions: string[]
  /** Of a rotation that is under way. */
  rotation: RotationStatus | undefined
}

export function summarizeCa(certificate: Certificate): CaSummary {
  const { subject, publicKey, serial, notBefore, notAfter, fingerprint, pathLength = null } = certificate
  const validity = { notBefore: notBefore.toISOString(), notAfter: notAfter.toISOString() }
  return { subject, key: describeKey(publicKey), serial, ...validity, fingerprint, pathLength }
}

/** Reports on a CA that cannot sign too: that is when people look. */
export function showPki(dir: string, keyFile: string | undefined): PkiState {
  const [certificate, ...others] = readBundle(dir)
  const folder = ClusterFolder.open(dir)
  const [keyStatus, keyProblem] = folder.settings.vault ? (['vault'] as const) : checkKey(dir, keyFile, certificate)
  const { rotation } = readCaHistory(dir)
  return {
    rotation: rotation && rotationStatus(rotation),
    certificate,
    others,
    file: caCertificatePath(dir),
    keyStatus,
    nodes: folder.nodes.length,
    cautions: caWarnings(dir, certificate, folder.settings.certificateLifetimeMs),
    issued: folder.ledger.count(),
    problems: [caProblem(dir, certificate), keyProblem].filter((problem) => problem !== undefined),
  }
}

function checkKey(dir: string, keyFile: string | undefined, certificate: Certificate): [KeyStatus, CertletError?] {
  if (!keyFile && !existsSync(caKeyPath(dir))) return ['missing']
  try {
    return [checkCaKey(dir, keyFile, certificate)]
  } catch (error) {
    const problem = asCertletError(error)
    const statuses: Record<string, KeyStatus> = { 'ca-key-mismatch': 'mismatched', 'no-ca-key': 'missing' }
    return [statuses[problem.code] ?? 'unusable', problem]
  }
}
