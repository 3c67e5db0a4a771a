import { localAuthority } from '../../../core/authority/authority.js'
import type { CaSecretLocation } from '../../../core/folder/ca-secret-locations.js'
import { checkCaKeyType } from '../../../core/folder/ca-store.js'
import type { Signing } from '../../../core/service/certificate.js'
import { errorFields, type Log } from '../../../core/service/log.js'
import { CertletError, InputError, messageOf } from '../../../lib/errors.js'
import { type Secret, secretText } from '../../../lib/kube/object.js'
import { day, printable, shorten } from '../../../lib/text.js'
import { matchesKey, parseCertificates } from '../../../lib/x509/certificate.js'
import { parsePrivateKey } from '../../../lib/x509/keys.js'
import { CLUSTER_ANNOTATION, describeSecret, pushCommand, secretPath } from '../ca-secret.js'

export type Ca = Pick<Signing, 'authority' | 'certificate'>

/** Follows the CA in a Secret. `tenantUid` gives the UID of the cluster that is served, once that is known. */
export function secretCa(location: CaSecretLocation, tenantUid: () => string | undefined, log: Log) {
  const what = describeSecret(location)
  // Outside a pod, the signer and "pki push" default to different namespaces. Suggest that first, not a second push.
  const elsewhere = `If it is in another namespace, give the signer that --namespace. If not, run: ${pushCommand(location)}`
  const absent = new CertletError('no-ca-secret', `${what} does not exist`, elsewhere)
  let lastGood: { ca: Ca; secret: Secret } | undefined
  let problem = absent

  function onChange(secret: Secret | undefined): void {
    if (!secret) {
      // An operator stops the signing by deleting the Secret.
      lastGood = undefined
      problem = absent
      log('error', 'ca-removed', errorFields(absent))
      return
    }
    try {
      if (lastGood) refuseOtherClustersCa(location, secret, tenantUid())
      lastGood = { ca: readCa(secret), secret }
      const { fingerprint, subject, notAfter } = lastGood.ca.certificate
      log('info', 'ca-loaded', { ca: fingerprint, subject, notAfter })
    } catch (cause) {
      const hint = `Run: ${pushCommand(location)}`
      problem = new CertletError('bad-ca-secret', `cannot use ${what}: ${messageOf(cause)}`, hint, { cause })
      const kept = lastGood?.ca.certificate.fingerprint
      log('error', kept ? 'ca-kept' : 'ca-unusable', { ca: kept, ...errorFields(problem) })
    }
  }

  function current(): Ca {
    if (!lastGood) throw problem
    refuseOtherClustersCa(location, lastGood.secret, tenantUid())
    return lastGood.ca
  }
  return { path: secretPath(location), what, onChange, current }
}

function refuseOtherClustersCa(location: CaSecretLocation, { metadata }: Secret, uid: string | undefined): void {
  const pushedFor = metadata.annotations?.[CLUSTER_ANNOTATION]
  if (pushedFor === undefined || uid === undefined || pushedFor === uid) return
  throw new InputError(
    'other-cluster',
    `${describeSecret(location)} is for the cluster whose kube-system UID is ${printable(shorten(pushedFor))}, and this one's is ${uid}`,
    "Give the signer that cluster's kubeconfig, or push the CA from this cluster's folder.",
  )
}

function readCa(secret: Secret): Ca {
  const [certificate, ...chain] = parseCertificates(secretText(secret, 'tls.crt'))
  if (!certificate) throw new Error('tls.crt holds no certificate in PEM')
  const { isCa, signsCertificates, subject, notAfter } = certificate
  if (!isCa || !signsCertificates) throw new Error(`tls.crt begins with ${subject}, which is not a CA`)
  if (notAfter < new Date()) throw new Error(`its CA expired on ${day(notAfter)}`)
  const key = keyOf(secret)
  if (!matchesKey(certificate, key)) throw new Error('tls.key is not the key of the first certificate in tls.crt')
  return { authority: localAuthority({ certificate, key }, chain), certificate }
}

function keyOf(secret: Secret) {
  try {
    return checkCaKeyType(parsePrivateKey(secretText(secret, 'tls.key')))
  } catch (cause) {
    throw new Error(`tls.key: ${messageOf(cause)}`, { cause })
  }
}
