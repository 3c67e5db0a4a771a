import * as z from 'zod/mini'
import { formatDuration, SECOND } from '../../../lib/duration.js'
import { CertletError } from '../../../lib/errors.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import type { Settings, VaultSettings } from '../../folder/model.js'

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

export const maxTtlFor = (lifetimeMs: number): string => `max_ttl=${Math.ceil(lifetimeMs / SECOND)}s`

/** Most of a role's defaults are wrong for kubelets. The error lists every setting that must change. */
export function checkRole(
  vault: VaultSettings,
  role: VaultRole,
  issuer: Certificate,
  requirements: RoleRequirements,
): void {
  const { keyType, certificateLifetimeMs: lifetimeMs } = requirements
  const serves = role.server_flag || role.ext_key_usage?.some((usage) => usage.toLowerCase() === 'serverauth')
  const takesKey = ['any', keyType.startsWith('rsa') ? 'rsa' : 'ec'].includes(role.key_type)
  const checksName = !role.cn_validations?.includes('disabled')
  const caAge = Math.max(0, Math.floor((Date.now() - issuer.notBefore.getTime()) / SECOND))
  // Vault's default of 30 s is always allowed, because Vault backdates a new CA by as much.
  const backdatesTooFar = role.not_before_duration > Math.max(caAge, 30)
  const faults: [found: boolean, fault: string, change: string][] = [
    [role.use_csr_sans, 'lets a node choose its own names', 'use_csr_sans=false'],
    [role.use_csr_common_name, 'lets a node choose its own subject', 'use_csr_common_name=false'],
    [role.client_flag, 'adds client authentication', 'client_flag=false'],
    [!serves, 'leaves out server authentication', 'server_flag=true'],
    [!role.allow_ip_sans, 'forbids addresses', 'allow_ip_sans=true'],
    [checksName, 'rejects the subject system:node:NAME', 'cn_validations=disabled'],
    [backdatesTooFar, 'backdates past the start of its CA', 'not_before_duration=30s'],
    [!takesKey, `rejects ${keyType} keys`, 'key_type=any'],
    [
      role.max_ttl > 0 && role.max_ttl * SECOND < lifetimeMs,
      `allows less than the certificateLifetime of ${formatDuration(lifetimeMs)}`,
      maxTtlFor(lifetimeMs),
    ],
  ]
  const found = faults.filter(([isFound]) => isFound)
  if (found.length === 0) return
  throw new CertletError(
    'vault-role',
    `Vault's role ${vault.mount}/${vault.role} ${found.map(([, fault]) => fault).join('; ')}`,
    `Make a role as in docs/vault.md, or run: ${patchRole(vault, found.map(([, , change]) => change).join(' '))}`,
  )
}
