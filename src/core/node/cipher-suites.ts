import type { Certificate } from '../../lib/x509/certificate.js'
import type { KeyType } from '../../lib/x509/keys.js'
import type { KubeletSettings } from './kubelet-settings.js'

export type KeyAlgorithm = 'RSA' | 'ECDSA'

/** The only kind of key with which the kubelet's tlsCipherSuites allow TLS 1.2. TLS 1.3 takes any. */
export function requiredKeyOf(settings: KubeletSettings): KeyAlgorithm | undefined {
  if (settings.text('tls-min-version', 'tlsMinVersion') === 'VersionTLS13') return undefined
  const suites = settings.list('tls-cipher-suites', 'tlsCipherSuites')
  const [rsa, ecdsa] = ['_RSA_', '_ECDSA_'].map((part) => suites.some((suite) => suite.includes(part)))
  if (rsa === ecdsa) return undefined
  return rsa ? 'RSA' : 'ECDSA'
}

/** The folder's key type, unless the kubelet could not use it. */
export function keyTypeFor(required: KeyAlgorithm | undefined, wanted: KeyType): KeyType {
  if (required === undefined || wanted.startsWith('rsa') === (required === 'RSA')) return wanted
  if (required === 'ECDSA') return 'p256'
  return wanted === 'p384' ? 'rsa3072' : 'rsa2048'
}

/** Why TLS 1.2 clients cannot connect to a kubelet that serves this certificate. */
export function keyMismatch(required: KeyAlgorithm | undefined, leaf: Certificate): string | undefined {
  if (required === undefined || (leaf.publicKey.asymmetricKeyType === 'rsa') === (required === 'RSA')) return undefined
  return `the kubelet's tlsCipherSuites need an ${required} key, so TLS 1.2 clients cannot connect`
}
