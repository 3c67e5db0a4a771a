// Keeps a login of the old CA from getting a certificate of the new one by a CSR.
import { formatDuration, parseDuration, SECOND } from '../../../lib/duration.js'
import { pause } from '../../../lib/poll.js'
import { listed } from '../../../lib/text.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { type CaTarget, componentOf, keptFolderOf, type NodePki } from '../../cluster-certs/index.js'
import { keepHeldKeys } from '../keys/distribute.js'
import { servedChainOf } from '../keys/make.js'
import { deleteUnsignedCsrs } from '../published/csrs.js'
import type { RotationRun } from './run.js'

/** The API server gives up a write after this long, even if its body has yet to arrive (requestTimeoutUpperBound). */
const LONGEST_WRITE_MS = 34 * SECOND

/**
 * For a rotation with no overlap. A controller manager reloads ca.key, and would sign with the new CA while another
 * API server still accepts old logins. So each moves to a kept copy of the old key. That takes a while, and old logins
 * still work, so it comes before the new key exists.
 */
export async function keepSigningWithOldCa(run: RotationRun, old: Certificate): Promise<boolean> {
  const { members } = run.controlPlanes
  if (!members.some(({ pki }) => signsWithCaKey(pki))) return true
  run.announce('Keeping the controller managers on the old CA')
  await keepHeldKeys(members, [old])
  const servedChain = servedChainOf(members)
  const target: CaTarget = { name: 'ca', signer: old, alsoTrusted: [], dropped: [], servedChain, csrSigner: old }
  return (await run.pass('control-plane', [target])).canGoOn
}

const signsWithCaKey = (pki: NodePki): boolean =>
  (pki.csrSigning?.signers ?? []).some(({ certificatePath }) => !certificatePath.startsWith(`${keptFolderOf(pki)}/`))

/** Call it once every API server refuses old logins. Returns false if it was interrupted. */
export async function discardOldRequests(run: RotationRun): Promise<boolean> {
  const { interrupt } = run.context
  const { members, api } = run.controlPlanes
  // A login is checked when its request begins, so a CSR can still arrive.
  const waitMs = Math.max(...members.map(({ pki }) => longestWriteOn(pki)))
  run.announce(`Waiting ${formatDuration(waitMs)} for the last requests of old logins to end`)
  await pause(waitMs, interrupt)
  if (interrupt.aborted) return false
  const deleted = await deleteUnsignedCsrs(api)
  if (deleted.length > 0) run.notice(`Deleted these CSRs, since the new CA would have signed them: ${listed(deleted)}.`)
  return true
}

export function longestWriteOn(pki: NodePki): number {
  const configured = parseDuration(componentOf(pki, 'kube-apiserver')?.flags.get('request-timeout') ?? '')
  return Math.min(configured || LONGEST_WRITE_MS, LONGEST_WRITE_MS)
}
