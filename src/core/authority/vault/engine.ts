import * as z from 'zod/mini'
import { MINUTE, SECOND } from '../../../lib/duration.js'
import { CertletError, InputError } from '../../../lib/errors.js'
import { day } from '../../../lib/text.js'
import { type Certificate, type Chain, parseCertificates } from '../../../lib/x509/certificate.js'
import { commonNameOf } from '../../../lib/x509/issue.js'
import { isAddress } from '../../../lib/x509/names.js'
import { requestedKey } from '../../../lib/x509/request.js'
import type { VaultSettings } from '../../folder/model.js'
import type { Authority } from '../authority.js'
import { checkIssued } from './check.js'
import { VaultClient } from './client.js'
import { readVaultAccess } from './environment.js'
import { type VaultResponse, VaultUnavailable } from './failures.js'
import { checkRole, patchRole, type RoleRequirements, roleSchema } from './role.js'

const certificates = z.object({ certificate: z.string(), ca_chain: z.nullish(z.array(z.string())) })

/** One role of Vault's PKI engine, checked and ready to sign. */
export class VaultEngine {
  private constructor(
    private readonly client: VaultClient,
    private readonly vault: VaultSettings,
    /** The role's issuer, then the CAs above it. */
    readonly chain: Chain,
  ) {}

  /** Checks the role and its issuer without signing anything. With `probe`, it also checks the permission to sign. */
  static async open(vault: VaultSettings, requirements: RoleRequirements, { probe = true } = {}): Promise<VaultEngine> {
    try {
      const client = VaultClient.for(readVaultAccess())
      const chain = await readIssuerChain(client, vault, requirements)
      // Vault checks the permission before it rejects the empty request.
      if (probe) await client.call(signPath(vault), {})
      return new VaultEngine(client, vault, chain)
    } catch (error) {
      // Nothing has changed yet, so the exit status is 2.
      throw error instanceof CertletError
        ? new InputError(error.code, error.message, error.hint, { cause: error })
        : error
    }
  }

  refuseOtherCa(bundle: readonly Certificate[]): void {
    const [{ vault }, [issuer]] = [this, this.chain]
    if (!bundle.some(({ fingerprint }) => fingerprint === issuer.fingerprint)) {
      throw new InputError(
        'different-ca',
        `Vault's role ${vault.mount}/${vault.role} signs with "${issuer.subject}" (${issuer.fingerprint.slice(0, 16)}…), which is not in pki/kubelet-ca.crt`,
        `Check VAULT_ADDR and the role's issuer_ref. To move to that CA, see "Changing the CA" in docs/vault.md.`,
      )
    }
  }

  /** Signs certificates that verify against `bundle`, which must hold the issuer. */
  authority(bundle: readonly Certificate[]): Authority {
    this.refuseOtherCa(bundle)
    const { client, vault, chain } = this
    const [issuer] = chain
    const intermediates = chain.filter(({ subjectDer, issuerDer }) => !subjectDer.equals(issuerDer))
    return {
      async issue(order) {
        const { request, names, lifetimeMs: wanted, identity } = order
        const key = requestedKey(request)
        // Vault refuses a certificate that would outlive its CA.
        const lifetimeMs = Math.min(wanted, issuer.notAfter.getTime() - Date.now() - MINUTE)
        const answer = await client.call(signPath(vault), {
          csr: request,
          common_name: commonNameOf(order),
          exclude_cn_from_sans: true,
          alt_names: names.filter((name) => !isAddress(name)).join(),
          ip_sans: names.filter(isAddress).join(),
          ...(identity && { uri_sans: identity }),
          ttl: `${Math.max(1, Math.floor(lifetimeMs / SECOND))}s`,
        })
        const hint = identity
          ? `The role must allow the service's names and its URI name. Run: ${patchRole(vault, `allowed_uri_sans=${identity}`)}`
          : "Compare the role with docs/vault.md. It must allow all of the node's names, and its type of key."
        const [leaf] = chainIn(answer, 'did not sign', hint)
        const issued: Chain = [leaf, ...intermediates]
        checkIssued(vault, issued, { key, names, lifetimeMs, identity, bundle })
        return issued
      },
    }
  }
}

const signPath = ({ mount, role }: VaultSettings): string => `${mount}/sign/${role}`

async function readIssuerChain(
  client: VaultClient,
  vault: VaultSettings,
  requirements: RoleRequirements,
): Promise<Chain> {
  const path = `${vault.mount}/roles/${vault.role}`
  const answer = await client.call(path)
  const role = dataOf(answer, roleSchema)
  if (!role) {
    const cause = `Vault has no PKI role at ${path}${answer.status === 404 ? '' : `: ${answer.reason}`}`
    throw new CertletError('vault-no-role', cause, 'Check VAULT_ADDR and VAULT_NAMESPACE, or make it: docs/vault.md.')
  }
  const issuer = await client
    .call(`${vault.mount}/issuer/${encodeURIComponent(role.issuer_ref || 'default')}/json`)
    .catch((error: unknown) => {
      // Vault reports a missing issuer as a server error.
      if (error instanceof VaultUnavailable && /issuer/.test(error.answer.reason)) return error.answer
      throw error
    })
  const hint = 'Give the engine a valid CA, as in docs/vault.md.'
  const chain = chainIn(issuer, `has no CA for ${path}`, hint)
  checkRole(vault, role, chain[0], requirements)
  if (chain[0].notAfter.getTime() > Date.now() + MINUTE) return chain
  throw new CertletError('ca-expired', `the CA in Vault expired on ${day(chain[0].notAfter)}`, hint)
}

function dataOf<T>({ status, body }: VaultResponse, data: z.ZodMiniType<T>): T | undefined {
  return status === 200 ? z.safeParse(z.object({ data }), body).data?.data : undefined
}

function chainIn(answer: VaultResponse, failure: string, hint: string): Chain {
  const { certificate = '', ca_chain: above } = dataOf(answer, certificates) ?? {}
  const all = parseCertificates([certificate, ...(above ?? [])].join('\n'))
  const [first, ...rest] = new Map(all.map((each) => [each.fingerprint, each])).values()
  if (first) return [first, ...rest]
  throw new CertletError('vault-refused', `Vault ${failure}: ${answer.reason}`, hint)
}
