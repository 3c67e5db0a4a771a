import { setTimeout as sleep } from 'node:timers/promises'
import type { Context } from '../../../core/context/context.js'
import { allLeases } from '../../../core/managers/signer-leases.js'
import { SECOND } from '../../../lib/duration.js'
import { asCertletError, CertletError } from '../../../lib/errors.js'
import { printable } from '../../../lib/text.js'
import { caSecretLag } from '../../signer/index.js'

const POLL_MS = SECOND / 2
const RETRY = 'Then run this again.'

/** Why a signer may still issue from another CA than the one that signs now. Waits up to `waitMs` for it to reload. */
export async function signerLag(context: Context, waitMs = 0): Promise<CertletError | undefined> {
  const secret = await caSecretLag(context)
  if (secret) return new CertletError('signer-lags', `the signer may still use another CA: ${secret}`, RETRY)
  const [signing] = context.cas.bundle
  const deadline = Date.now() + waitMs
  for (;;) {
    const leases = await allLeases(context).catch(asCertletError)
    if (leases instanceof CertletError) {
      const cause = `the signer may still use another CA: its Lease could not be read: ${leases.message}`
      return new CertletError('signer-lags', cause, `${leases.hint} ${RETRY}`)
    }
    const behind = leases.find(({ live, ca }) => live && ca && ca !== signing.fingerprint)
    if (!behind) return undefined
    if (Date.now() >= deadline || context.interrupt.aborted) {
      const cause = `the signer with the Lease ${printable(behind.name)} does not sign with ${signing.subject}`
      return new CertletError('signer-lags', cause, `Update its folder, or its Secret with certlet pki push. ${RETRY}`)
    }
    await sleep(POLL_MS)
  }
}
