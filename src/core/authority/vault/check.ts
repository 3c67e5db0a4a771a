import { type KeyObject, X509Certificate } from 'node:crypto'
import { formatDuration, HOUR } from '../../../lib/duration.js'
import { CertletError } from '../../../lib/errors.js'
import { listed } from '../../../lib/text.js'
import { type Certificate, type Chain, matchesKey } from '../../../lib/x509/certificate.js'
import { SERVER_AUTH } from '../../../lib/x509/extensions.js'
import { trustProblem } from '../../../lib/x509/verify.js'
import type { VaultSettings } from '../../folder/model.js'
import { maxTtlFor, patchRole } from './role.js'

export interface RequestedCertificate {
  key: KeyObject
  names: readonly string[]
  lifetimeMs: number
  identity?: string | undefined
  bundle: readonly Certificate[]
}

/** Depending on its role, Vault silently drops names, adds names or shortens the lifetime. So its result is checked. */
export function checkIssued(vault: VaultSettings, chain: Chain, requested: RequestedCertificate): void {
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
