import { SECOND } from '../../../lib/duration.js'
import { codeOf } from '../../../lib/errors.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import type { VaultSettings } from '../../folder/model.js'
import type { Authority } from '../authority.js'
import type { Signer } from '../signer.js'
import { VaultEngine } from './engine.js'
import type { Wishes } from './role.js'

const CHECK_EVERY = 10 * SECOND
const RECHECK_AFTER = 3 * SECOND
/** These hold for every request. Any other failure may be the fault of one node's key or names. */
const OUTAGE = /^(vault-(?!refused|certificate)|proxy-)/

/** The CAs that clients trust now. */
type Bundle = (issuer: Certificate) => readonly Certificate[]

/**
 * A role of Vault for a service, which outlives outages, tokens and issuers. The role is examined again and again, each
 * time with the token and the TLS files as they are then.
 */
export class LiveVault {
  /** The same object for as long as the role's issuer is the same. It asks Vault whatever `check` says. */
  signer: Signer
  #authority: Authority
  #verdict: Promise<void> = Promise.resolve()
  #due = performance.now() + CHECK_EVERY
  #inDoubt = false

  static async open(vault: VaultSettings, wishes: Wishes, bundle: Bundle): Promise<LiveVault> {
    const examine = async (probe: boolean): Promise<Examined> => {
      const engine = await VaultEngine.open(vault, wishes, { probe })
      const [issuer] = engine.chain
      return { issuer, authority: engine.authority(bundle(issuer)) }
    }
    return new LiveVault(examine, await examine(true))
  }

  private constructor(
    private readonly examine: (probe: boolean) => Promise<Examined>,
    { issuer, authority }: Examined,
  ) {
    this.#authority = authority
    this.signer = this.#signerFor(issuer)
  }

  /** Throws while Vault would not sign. Callers share one examination, so it may be called at any rate. */
  check(): Promise<void> {
    if (performance.now() >= this.#due) this.#verdict = this.#examineAgain()
    return this.#verdict
  }

  async #examineAgain(): Promise<void> {
    this.#due = Number.POSITIVE_INFINITY
    try {
      // The probe is a failed request in Vault's audit log, so it is made only after trouble.
      const { issuer, authority } = await this.examine(this.#inDoubt)
      this.#authority = authority
      if (issuer.fingerprint !== this.signer.certificate.fingerprint) this.signer = this.#signerFor(issuer)
      this.#inDoubt = false
    } catch (error) {
      this.#inDoubt = true
      throw error
    } finally {
      this.#due = performance.now() + (this.#inDoubt ? RECHECK_AFTER : CHECK_EVERY)
    }
  }

  #signerFor(certificate: Certificate): Signer {
    const issue: Authority['issue'] = (order) => this.#authority.issue(order).catch((error) => this.#failed(error))
    return { certificate, authority: { issue }, keyPem: undefined }
  }

  #failed(error: unknown): never {
    // An examination that is under way has the last word.
    if (Number.isFinite(this.#due)) {
      this.#inDoubt = true
      this.#due = Math.min(this.#due, performance.now() + RECHECK_AFTER)
      if (OUTAGE.test(codeOf(error) ?? '')) {
        this.#verdict = Promise.reject(error)
        this.#verdict.catch(() => undefined)
      }
    }
    throw error
  }
}

interface Examined {
  issuer: Certificate
  authority: Authority
}
