// The logins that a process reads once, at its start: whether it still holds an earlier one.
import { posix } from 'node:path'
import { DEFAULT_CERT_DIR } from '../../../core/node/kubelet.js'
import { isTrue, KubeletSettings } from '../../../core/node/kubelet-settings.js'
import type { Reply } from '../../../core/node/reply.js'
import { SECOND } from '../../../lib/duration.js'
import { LOGIN_LINK } from '../files/kubelet-login.js'
import type { Leaf } from '../model.js'
import type { KubeconfigLocation } from './layout.js'
import { credentialsIn, readLogin } from './leaves.js'
import { dateIn, isMissing } from './reported.js'

// A process's start is the sum of two numbers that are each rounded down to a second.
const ROUNDING_MS = 2 * SECOND

/** By the node's clock. */
interface Uptime {
  /** Undefined for a process that is not running. */
  startedAt: Date | undefined
  now: Date
}

/** A file from the future shows that the clock was set back. No restart would make it look older. */
export function isWrittenDuring(modifiedAt: Date | undefined, { startedAt, now }: Uptime): boolean {
  if (!modifiedAt || !startedAt) return false
  const written = modifiedAt.getTime()
  return written >= startedAt.getTime() + ROUNDING_MS && written <= now.getTime() + ROUNDING_MS
}

export function readComponentLogin(reply: Reply, location: KubeconfigLocation, uptime: Uptime): Leaf | undefined {
  const leaf = readLogin(reply.about(`kubeconfig ${location.path}`), location)
  if (!leaf) return undefined
  const mounted = readLogin(reply.about(`kubeconfig ${location.mountedPath}`), location)
  const [held] = mounted?.storage.kind === 'embedded' ? mounted.chain : []
  if (held && held.fingerprint !== leaf.chain[0]?.fingerprint) return { ...leaf, served: held, isStale: true }
  return { ...leaf, isStale: isWrittenDuring(held ? mounted?.modifiedAt : leaf.modifiedAt, uptime) }
}

/** Undefined on a machine that has not joined. */
export function readKubeletLogin(reply: Reply, now: Date): Leaf | undefined {
  const file = reply.about('kubelet-login')
  if (isMissing(file) && !reply.has('renewed certificates')) return undefined
  const leaf = readLogin(file, { name: 'kubelet.conf', ca: 'ca', usedBy: 'kubelet' })
  if (!leaf) return undefined
  const settings = new KubeletSettings(reply)
  const rotatedFile = posix.join(settings.flag('cert-dir') ?? DEFAULT_CERT_DIR, LOGIN_LINK)
  const isRotatedFile = leaf.storage.kind === 'files' && leaf.storage.certificatePath === rotatedFile
  // The kubelet writes a new file and then links to it. A file that is newer than its link was written by another.
  const linkedAt = dateIn(credentialsIn(file).certificate, 'linked')
  const isOwnWriting = isRotatedFile && linkedAt && leaf.modifiedAt && leaf.modifiedAt <= linkedAt
  return {
    ...leaf,
    rotatesItself: isRotatedFile && isTrue(settings.text('rotate-certificates', 'rotateCertificates')),
    isStale: !isOwnWriting && isWrittenDuring(leaf.modifiedAt, { startedAt: dateIn(reply, 'kubelet-started'), now }),
  }
}
