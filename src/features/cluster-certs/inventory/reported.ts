// Reads single facts from what a node reported on a file or a process.
import { faultOf, pathOf } from '../../../core/node/kubeconfig.js'
import type { Reply } from '../../../core/node/reply.js'
import { SECOND } from '../../../lib/duration.js'
import { type Certificate, matchesKey } from '../../../lib/x509/certificate.js'

export const isMissing = (file: Reply): boolean => file.text('fault') === 'missing'

/** Why a file gave no certificate. The text begins with its path. */
export function whyUnreadable(file: Reply): string {
  return (
    faultOf(file) ?? `${pathOf(file)} ${file.has('certificates') ? 'holds a damaged certificate' : 'cannot be read'}`
  )
}

/** Undefined on a node without openssl. A key that is missing, damaged or encrypted does not match. */
export function isKeyOf(certificate: Certificate | undefined, key: Reply): boolean | undefined {
  if (!certificate || key.has('fault')) return false
  const publicKey = key.publicKey('public-key')
  return publicKey === undefined ? undefined : publicKey !== null && matchesKey(certificate, publicKey)
}

/** A section that holds seconds since 1970. */
export function dateIn(reply: Reply, section: string): Date | undefined {
  const text = reply.text(section) ?? ''
  return /^\d{1,11}$/.test(text) ? new Date(Number(text) * SECOND) : undefined
}
