import { SECOND } from '../../../lib/duration.js'
import { codeOf } from '../../../lib/errors.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import type { VaultSettings } from '../../folder/model.js'
import type { Authority, Signer } from '../authority.js'
import type { RoleRequirements } from './check.js'
import { type BundleFor, openVault } from './engine.js'

const CHECK_EVERY = 10 * SECOND
const RECHECK_AFTER = 3 * SECOND
/** These failures affect every request. Any other may be caused by one node's key or names. */
const OUTAGE = /^(vault-(?!refused|certificate)|proxy-)/

/**
 * A Vault role for a long-running service, which outlives outages, tokens and issuers. The role is checked
 * periodically, each time with the current token and TLS files.
 */
export class LiveVault {
  /** Replaced only when the role's issuer changes. It calls Vault even while `check` fails. */
  signer: Signer
  #authority: Authority
  #lastCheck: Promise<void> = Promise.resolve()
  #nextCheckAt = performance.now() + CHECK_EVERY
  #failing = false

  static async open(vault: VaultSettings, needs: RoleRequirements, bundleFor: BundleFor): Promise<LiveVault> {
    const readRole = (probe: boolean) => openVault(vault, needs, bundleFor, probe)
    return new LiveVault(readRole, await readRole(true))
  }

  private constructor(
    private readonly readRole: (probe: boolean) => Promise<Signer>,
    { certificate: issuer, authority }: Signer,
  ) {
    this.#authority = authority
    this.signer = this.#signerFor(issuer)
  }

  /** Throws while Vault would not sign. Callers share one check, so it may be called at any rate. */
  check(): Promise<void> {
    if (performance.now() >= this.#nextCheckAt) this.#lastCheck = this.#recheck()
    return this.#lastCheck
  }

  async #recheck(): Promise<void> {
    this.#nextCheckAt = Number.POSITIVE_INFINITY
    try {
      // The probe is a failed request in Vault's audit log, so it is made only after a failure.
      const { certificate: issuer, authority } = await this.readRole(this.#failing)
      this.#authority = authority
      if (issuer.fingerprint !== this.signer.certificate.fingerprint) this.signer = this.#signerFor(issuer)
      this.#failing = false
    } catch (error) {
      this.#failing = true
      throw error
    } finally {
      this.#nextCheckAt = performance.now() + (this.#failing ? RECHECK_AFTER : CHECK_EVERY)
    }
  }

  #signerFor(certificate: Certificate): Signer {
    const issue: Authority['issue'] = (order) => this.#authority.issue(order).catch((error) => this.#failed(error))
    return { certificate, authority: { issue }, keyPem: undefined }
  }

  #failed(error: unknown): never {
    // While a check is running, its result decides the state.
    if (Number.isFinite(this.#nextCheckAt)) {
      this.#failing = true
      this.#nextCheckAt = Math.min(this.#nextCheckAt, performance.now() + RECHECK_AFTER)
      if (OUTAGE.test(codeOf(error) ?? '')) {
        this.#lastCheck = Promise.reject(error)
        this.#lastCheck.catch(() => undefined)
      }
    }
    throw error
  }
}
