import { stringify } from 'yaml'
import { readBundle } from '../../core/folder/ca-store.js'
import { writeDurably } from '../../core/folder/storage/durable.js'
import { InputError } from '../../lib/errors.js'
import { parseKubeName } from '../../lib/kube/names.js'
import { printable } from '../../lib/text.js'
import { type Certificate, toPem } from '../../lib/x509/certificate.js'
import { toTrustStore } from '../../lib/x509/trust-store.js'
import { isAgeFile, refuseBadOutput } from './output-file.js'

export const EXPORT_FORMATS = ['pem', 'pkcs12', 'configmap'] as const
type ExportFormat = (typeof EXPORT_FORMATS)[number]

interface ExportOptions {
  dir: string
  format: ExportFormat
  output?: string | undefined
  force: boolean
  /** These three are the ConfigMap's. */
  name?: string | undefined
  namespace?: string | undefined
  key?: string | undefined
}

export function formatOfFile(path = ''): ExportFormat {
  if (/\.(p12|pfx)$/i.test(path)) return 'pkcs12'
  return /\.ya?ml$/i.test(path) ? 'configmap' : 'pem'
}

/** Encodes the bundle from its parsed certificates, so that a key which was pasted into its file is not exported. */
export function exportBundle(options: ExportOptions): { bundle: Certificate[]; bytes: Buffer } {
  const { dir, format, output, force } = options
  checkConfigMapFlags(options)
  const bundle = readBundle(dir)
  const pem = toPem(bundle)
  const bytes =
    format === 'pkcs12' ? toTrustStore(bundle) : Buffer.from(format === 'pem' ? pem : configMapOf(pem, options))
  if (output !== undefined) {
    refuseBadOutput(output, dir, force, bytes)
    if (isAgeFile(output)) {
      throw new InputError('bad-output', `${printable(output)} is encrypted, and may be a backup`, 'Name another file.')
    }
    writeDurably(output, bytes)
  }
  return { bundle, bytes }
}

function checkConfigMapFlags(options: ExportOptions): void {
  for (const flag of ['name', 'namespace', 'key'] as const) {
    const value = options[flag]
    if (value === undefined) continue
    if (options.format !== 'configmap') {
      throw new InputError('usage', `--${flag} applies to a ConfigMap only`, 'Add --format configmap, or leave it out.')
    }
    parseKubeName(flag, value)
  }
}

function configMapOf(pem: string, options: ExportOptions): string {
  const { name = 'kubelet-ca', namespace = 'kube-system', key = 'kubelet-ca.crt' } = options
  const configMap = { apiVersion: 'v1', kind: 'ConfigMap', metadata: { name, namespace }, data: { [key]: pem } }
  // kubectl reads YAML 1.1, in which a name such as "no" must be quoted.
  return stringify(configMap, { version: '1.1' })
}
