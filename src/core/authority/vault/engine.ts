import * as z from 'zod/mini'
import { MINUTE, SECOND } from '../../../lib/duration.js'
import { CertletError, InputError } from '../../../lib/errors.js'
import { textAt } from '../../../lib/kube/json.js'
import { day } from '../../../lib/text.js'
import { isSelfIssued } from '../../../lib/x509/ca-identity.js'
import { type Certificate, type Chain, parseCertificates } from '../../../lib/x509/certificate.js'
import { commonNameOf } from '../../../lib/x509/issue.js'
import { isAddress } from '../../../lib/x509/names.js'
import { requestedKey } from '../../../lib/x509/request.js'
import type { VaultSettings } from '../../folder/model.js'
import type { Order, Signer } from '../authority.js'
import { checkIssued, checkRole, patchRole, type RoleRequirements, roleSchema } from './check.js'
import { VaultClient, type VaultResponse } from './client.js'
import { readVaultAccess } from './environment.js'

const certificates = z.object({ certificate: z.string(), ca_chain: z.nullish(z.array(z.string())) })

/** The CAs that clients trust now. They must include the role's issuer. */
export type BundleFor = (issuer: Certificate) => readonly Certificate[]

/** Checks the role and its issuer without signing anything. With `probe`, it also checks the permission to sign. */
export async function openVault(
  vault: VaultSettings,
  needs: RoleRequirements,
  bundleFor: BundleFor,
  probe = true,
): Promise<Signer> {
  const client = VaultClient.for(readVaultAccess())
  const chain = await readIssuerChain(client, vault, needs).catch(asInputError)
  // Vault checks the permission before it rejects the empty request.
  if (probe) await client.call(signPath(vault), {}).catch(asInputError)
  const [issuer] = chain
  const bundle = bundleFor(issuer)
  refuseOtherCa(vault, issuer, bundle)
  const intermediates = chain.filter((ca) => !isSelfIssued(ca))

  async function issue(order: Order): Promise<Chain> {
    const { request, names, identity } = order
    const key = requestedKey(request)
    // Vault refuses a certificate that would outlive its CA.
    const lifetimeMs = Math.min(order.lifetimeMs, issuer.notAfter.getTime() - Date.now() - MINUTE)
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
      : "Compare the role with docs/kubelet-ca.md. It must allow all of the node's names, and its type of key."
    const [leaf] = chainIn(answer, 'did not sign', hint)
    const issued: Chain = [leaf, ...intermediates]
    checkIssued(vault, issued, { key, names, lifetimeMs, identity, bundle })
    return issued
  }
  return { certificate: issuer, authority: { issue }, keyPem: undefined }
}

/** Nothing has changed yet, so the exit status is 2. */
function asInputError(error: unknown): never {
  throw error instanceof CertletError ? new InputError(error.code, error.message, error.hint, { cause: error }) : error
}

export function refuseOtherCa(
  { mount, role }: VaultSettings,
  issuer: Certificate,
  bundle: readonly Certificate[],
): void {
  if (bundle.some(({ fingerprint }) => fingerprint === issuer.fingerprint)) return
  throw new InputError(
    'different-ca',
    `Vault's role ${mount}/${role} signs with "${issuer.subject}" (${issuer.fingerprint.slice(0, 16)}…), which is not in pki/kubelet-ca.crt`,
    `Check VAULT_ADDR and the role's issuer_ref. To move to that CA, see "A CA that others keep" in docs/kubelet-ca.md.`,
  )
}

const signPath = ({ mount, role }: VaultSettings): string => `${mount}/sign/${role}`

/** The role's issuer, then the CAs above it. */
async function readIssuerChain(client: VaultClient, vault: VaultSettings, needs: RoleRequirements): Promise<Chain> {
  const path = `${vault.mount}/roles/${vault.role}`
  const answer = await client.call(path)
  const role = dataOf(answer, roleSchema)
  if (!role) {
    const cause = `Vault has no PKI role at ${path}${answer.status === 404 ? '' : `: ${answer.reason}`}`
    throw new CertletError(
      'vault-no-role',
      cause,
      'Check VAULT_ADDR and VAULT_NAMESPACE, or make it: docs/kubelet-ca.md.',
    )
  }
  const issuer = await client
    .call(`${vault.mount}/issuer/${encodeURIComponent(role.issuer_ref || 'default')}/json`)
    .catch((error: unknown) => {
      // Vault reports a missing issuer as a server error.
      const reason = textAt(error, 'cause', 'reason') ?? ''
      if (/issuer/.test(reason)) return { status: 500, body: undefined, reason }
      throw error
    })
  const hint = 'Give the engine a valid CA, as in docs/kubelet-ca.md.'
  const chain = chainIn(issuer, `has no CA for ${path}`, hint)
  checkRole(vault, role, chain[0], needs)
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
