// Brings a signer along in a CA rotation.
import { setTimeout as sleep } from 'node:timers/promises'
import { SECOND } from '../../duration.js'
import { asCertletError, CertletError } from '../../errors.js'
import { printable } from '../../text.js'
import { caSecretLag } from '../ca-secret.js'
import { allLeases } from '../managed/leases.js'
import type { Run } from '../run.js'

const POLL_MS = SECOND / 2
const THEN = 'Then run this again.'

/** Why a signer may still issue from another CA than the one that signs now. It gets `patienceMs` to notice. */
export async function signerLag(run: Run, patienceMs = 0): Promise<CertletError | undefined> {
  const secret = await caSecretLag(run)
  if (secret) return new CertletError('signer-lags', `the signer may still use another CA: ${secret}`, THEN)
  const [signing] = run.cas.bundle
  const deadline = Date.now() + patienceMs
  for (;;) {
    const leases = await allLeases(run).catch(asCertletError)
    if (leases instanceof CertletError) {
      const cause = `the signer may still use another CA: its Lease could not be read: ${leases.message}`
      return new CertletError('signer-lags', cause, `${leases.hint} ${THEN}`)
    }
    const behind = leases.find(({ live, ca }) => live && ca && ca !== signing.fingerprint)
    if (!behind) return undefined
    if (Date.now() >= deadline || run.options.interrupt.aborted) {
      const cause = `the signer with the Lease ${printable(behind.name)} does not sign with ${signing.subject}`
      return new CertletError('signer-lags', cause, `Update its folder, or its Secret with certlet pki push. ${THEN}`)
    }
    await sleep(POLL_MS)
  }
}

export async function refuseLaggingSigner(run: Run): Promise<void> {
  const lag = await signerLag(run)
  if (lag) throw lag
}
