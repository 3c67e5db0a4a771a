import { localAuthority } from '../../../core/authority/local.js'
import type { CaSecretLocation } from '../../../core/folder/ca-secret-locations.js'
import { checkCaKeyType } from '../../../core/folder/ca-store.js'
import { errorFields, type Log } from '../../../core/service/log.js'
import { CertletError, InputError, messageOf } from '../../../lib/errors.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import { type Secret, secretText } from '../../../lib/kube/secret.js'
import { day, printable, shorten } from '../../../lib/text.js'
import { matchesKey, parseCertificates } from '../../../lib/x509/certificate.js'
import { parsePrivateKey } from '../../../lib/x509/keys.js'
import { CLUSTER_ANNOTATION, describeSecret, pushCommand, secretPath } from '../ca-secret.js'
import { type Ca, followOne, refuseStale, type Source } from './source.js'

/** The CA in a Secret. `cluster` gives the UID of the cluster that is served, where that is known. */
export function secretCa(
  client: KubeClient,
  place: CaSecretLocation,
  cluster: () => string | undefined,
  log: Log,
): Source<Ca> {
  const [what, hint] = [describeSecret(place), `Run: ${pushCommand(place)}`]
  // Outside a pod the signer and "pki push" have different defaults, and a second copy of the key is the worse remedy.
  const elsewhere = `If it is in another namespace, give the signer that --namespace. If not, run: ${pushCommand(place)}`
  const absent = new CertletError('no-ca-secret', `${what} does not exist`, elsewhere)
  let good: { ca: Ca; secret: Secret } | undefined
  let problem = absent
  const follower = followOne<Secret>(client, secretPath(place), log, (secret) => {
    if (!secret) {
      // Deleting it is how an operator stops the signing.
      ;[good, problem] = [undefined, absent]
      return log('error', 'ca-removed', errorFields(absent))
    }
    try {
      if (good) refuseOthersCa(place, secret, cluster())
      good = { ca: readCa(secret), secret }
      const { fingerprint, subject, notAfter } = good.ca.certificate
      log('info', 'ca-loaded', { ca: fingerprint, subject, notAfter })
    } catch (cause) {
      problem = new CertletError('bad-ca-secret', `cannot use ${what}: ${messageOf(cause)}`, hint, { cause })
      log('error', good ? 'ca-kept' : 'ca-unusable', { ca: good?.ca.certificate.fingerprint, ...errorFields(problem) })
    }
  })
  return {
    async current() {
      // Out of touch, it would miss that the CA was withdrawn.
      refuseStale(follower, what)
      if (!good) throw problem
      refuseOthersCa(place, good.secret, cluster())
      return good.ca
    },
    synced: follower.synced,
    close: () => follower.close(),
  }
}

function refuseOthersCa(place: CaSecretLocation, { metadata }: Secret, uid: string | undefined): void {
  const meant = metadata.annotations?.[CLUSTER_ANNOTATION]
  if (meant === undefined || uid === undefined || meant === uid) return
  throw new InputError(
    'other-cluster',
    `${describeSecret(place)} is for the cluster whose kube-system UID is ${printable(shorten(meant))}, and this one's is ${uid}`,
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
