// The variables with which Vault's own client sets up TLS, in its order of precedence.
import { createPrivateKey, X509Certificate } from 'node:crypto'
import { readdirSync } from 'node:fs'
import { join } from 'node:path'
import { createSecureContext } from 'node:tls'
import { codeOf, InputError, messageOf } from '../../../lib/errors.js'
import type { TlsOptions } from '../../../lib/net/handshake.js'
import { certificatesIn } from '../../../lib/net/system-roots.js'
import { printable } from '../../../lib/text.js'
import { parseCertificates } from '../../../lib/x509/certificate.js'
import { readPemFile } from '../../folder/pem-file.js'

export type VaultTls = Pick<TlsOptions, 'ca' | 'cert' | 'key' | 'servername'>
export type Variable = (name: string) => string | undefined

const inText = (text: string): string[] => parseCertificates(text).map(({ pem }) => pem)

const CA_SOURCES: Record<string, (value: string) => string[]> = {
  VAULT_CACERT: (path) => inText(readPemFile(path)),
  VAULT_CACERT_BYTES: inText,
  VAULT_CAPATH: (folder) =>
    certificatesIn(readdirSync(folder, { recursive: true, encoding: 'utf8' }).map((name) => join(folder, name))),
}

export function readVaultTls(variable: Variable): VaultTls {
  return { ca: readCa(variable), ...readClientPair(variable), servername: variable('VAULT_TLS_SERVER_NAME') }
}

function readCa(variable: Variable): string | undefined {
  for (const [name, read] of Object.entries(CA_SOURCES)) {
    const value = variable(name)
    if (!value) continue
    try {
      const certificates = read(value)
      if (certificates.length === 0) throw new Error('it holds no certificate in PEM')
      return [...new Set(certificates)].join('\n')
    } catch (cause) {
      const hint = "Set it to the CA that signed Vault's own TLS certificate."
      throw new InputError('vault-untrusted', printable(`cannot use ${name}: ${messageOf(cause)}`), hint, { cause })
    }
  }
  return undefined
}

function readClientPair(variable: Variable): Pick<VaultTls, 'cert' | 'key'> {
  if (!variable('VAULT_CLIENT_CERT') && !variable('VAULT_CLIENT_KEY')) return {}
  const hint =
    'Set VAULT_CLIENT_CERT and VAULT_CLIENT_KEY to the files of a certificate and its unencrypted key, in PEM.'
  const refusal = (cause: string): InputError => new InputError('vault-client-certificate', cause, hint)
  const read = (name: string): string => {
    const path = variable(name)
    if (!path) throw refusal(`${name} is not set`)
    try {
      return readPemFile(path)
    } catch (error) {
      // A system error quotes the path, which by mistake may be the key itself.
      throw refusal(`cannot read ${name}: ${codeOf(error) ?? messageOf(error)}`)
    }
  }
  const pair = { cert: read('VAULT_CLIENT_CERT'), key: read('VAULT_CLIENT_KEY') }
  try {
    if (!new X509Certificate(pair.cert).checkPrivateKey(createPrivateKey(pair.key))) throw new Error('no pair')
    createSecureContext({ ...pair, ca: [] })
    return pair
  } catch {
    throw refusal('VAULT_CLIENT_CERT and VAULT_CLIENT_KEY are damaged, encrypted or not a pair')
  }
}
