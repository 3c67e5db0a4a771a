// Checks a role's settings before it signs, and each certificate afterwards.

import { type KeyObject, X509Certificate } from 'node:crypto'
import * as z from 'zod/mini'
import { formatDuration, HOUR, SECOND } from '../../../lib/duration.js'
import { CertletError } from '../../../lib/errors.js'
import { listed } from '../../../lib/text.js'
import { type Certificate, type Chain, matchesKey } from '../../../lib/x509/certificate.js'
import { SERVER_AUTH } from '../../../lib/x509/extensions.js'
import type { CertificateProfile } from '../../../lib/x509/issue.js'
import { trustProblem } from '../../../lib/x509/verify.js'
import type { Settings } from '../../folder/config/schema.js'
import type { VaultSettings } from '../../folder/model.js'

/** The fields of a Vault PKI role that certlet reads. */
export const roleSchema = z.object({
  issuer_ref: z.optional(z.string()),
  use_csr_sans: z.boolean(),
  use_csr_common_name: z.boolean(),
  server_flag: z.boolean(),
  client_flag: z.boolean(),
  allow_ip_sans: z.boolean(),
  cn_validations: z.nullish(z.array(z.string())),
  ext_key_usage: z.nullish(z.array(z.string())),
  key_type: z.string(),
  max_ttl: z.number(),
  not_before_duration: z.number(),
})
type VaultRole = z.infer<typeof roleSchema>

export type RoleRequirements = Pick<Settings, 'keyType' | 'certificateLifetimeMs'>

export const patchRole = ({ mount, role }: VaultSettings, changes: string): string =>
  `vault patch ${mount}/roles/${role} ${changes}`

const maxTtlFor = (lifetimeMs: number): string => `max_ttl=${Math.ceil(lifetimeMs / SECOND)}s`

/** Most of a role's defaults are wrong for kubelets. The error lists every setting that must change. */
export function checkRole(vault: VaultSettings, role: VaultRole, issuer: Certificate, needs: RoleRequirements): void {
  const { keyType, certificateLifetimeMs: lifetimeMs } = needs
  const serves = role.server_flag || role.ext_key_usage?.some((usage) => usage.toLowerCase() === 'serverauth')
  const takesKey = ['any', keyType.startsWith('rsa') ? 'rsa' : 'ec'].includes(role.key_type)
  const checksName = !role.cn_validations?.includes('disabled')
  const caAge = Math.max(0, Math.floor((Date.now() - issuer.notBefore.getTime()) / SECOND))
  // Vault's default of 30 s is always allowed, because Vault backdates a new CA by as much.
  const backdatesTooFar = role.not_before_duration > Math.max(caAge, 30)
  const isTooShort = role.max_ttl > 0 && role.max_ttl * SECOND < lifetimeMs
  const faults: [found: boolean, fault: string, change: string][] = [
    [role.use_csr_sans, 'lets a node choose its own names', 'use_csr_sans=false'],
    [role.use_csr_common_name, 'lets a node choose its own subject', 'use_csr_common_name=false'],
    [role.client_flag, 'adds client authentication', 'client_flag=false'],
    [!serves, 'leaves out server authentication', 'server_flag=true'],
    [!role.allow_ip_sans, 'forbids addresses', 'allow_ip_sans=true'],
    [checksName, 'rejects the subject system:node:NAME', 'cn_validations=disabled'],
    [backdatesTooFar, 'backdates past the start of its CA', 'not_before_duration=30s'],
    [!takesKey, `rejects ${keyType} keys`, 'key_type=any'],
    [isTooShort, `allows less than the certificateLifetime of ${formatDuration(lifetimeMs)}`, maxTtlFor(lifetimeMs)],
  ]
  const found = faults.filter(([isFound]) => isFound)
  if (found.length === 0) return
  throw new CertletError(
    'vault-role',
    `Vault's role ${vault.mount}/${vault.role} ${found.map(([, fault]) => fault).join('; ')}`,
    `Make a role as in docs/kubelet-ca.md, or run: ${patchRole(vault, found.map(([, , change]) => change).join(' '))}`,
  )
}

/** `bundle` is the CAs that clients trust. */
type Requested = Omit<CertificateProfile, 'nodeName'> & { key: KeyObject; bundle: readonly Certificate[] }

/** Depending on its role, Vault silently drops names, adds names or shortens the lifetime. So its result is checked. */
export function checkIssued(vault: VaultSettings, chain: Chain, requested: Requested): void {
  const [leaf] = chain
  const refusal = (fault: string, hint: string): CertletError =>
    new CertletError('vault-certificate', `the certificate from Vault ${fault}`, hint)
  const change = (settings: string): string => `Run: ${patchRole(vault, settings)}`
  const checkMount = `Check that ${vault.mount} is a PKI engine, and what answers at VAULT_ADDR.`
  if (!matchesKey(leaf, requested.key)) throw refusal("is not for the node's key", checkMount)
  if (leaf.isCa) throw refusal('is a CA', checkMount)

  const wanted = new Set(requested.identity ? [...requested.names, requested.identity] : requested.names)
  const missing = [...wanted].filter((name) => !(name === requested.identity ? leaf.uris : leaf.sans).includes(name))
  if (missing.length > 0) {
    const hint = `Vault leaves out names that it does not accept as host names. If these are valid, run: ${patchRole(vault, 'use_csr_sans=false')}`
    throw refusal(`lacks ${listed(missing)}`, hint)
  }
  // `sans` leaves out wildcards, mail addresses and URIs, which count here.
  const { subjectAltName = '', keyUsage: purposes = [] } = new X509Certificate(leaf.der)
  if (subjectAltName.split(', ').length !== wanted.size) {
    throw refusal('has names that were not asked for', change('use_csr_sans=false use_csr_common_name=false'))
  }
  if (purposes.join() !== SERVER_AUTH) {
    const flags = 'server_flag=true client_flag=false code_signing_flag=false email_protection_flag=false'
    throw refusal('is not for server authentication alone', change(`${flags} ext_key_usage= ext_key_usage_oids=`))
  }

  const now = new Date()
  const problem = trustProblem(chain, requested.bundle, now)
  if (problem !== undefined) {
    const hint = "Set the role's issuer_ref to the CA in pki/kubelet-ca.crt, and compare Vault's clock with this one."
    throw refusal(`would be rejected: ${problem}`, hint)
  }
  const left = leaf.notAfter.getTime() - now.getTime()
  // The hour is for clocks that differ.
  if (left < requested.lifetimeMs - HOUR) {
    const tune = `vault secrets tune -max-lease-ttl=${Math.ceil(requested.lifetimeMs / HOUR)}h ${vault.mount}`
    const hint = `Shorten certificateLifetime in certlet.yaml, or run: ${tune}; ${patchRole(vault, maxTtlFor(requested.lifetimeMs))}`
    throw refusal(`lasts ${formatDuration(left)}, not ${formatDuration(requested.lifetimeMs)}`, hint)
  }
}
