// The signing CA as a Secret, for a signer that runs in a pod.

import type { Context } from '../../core/context/context.js'
import { recordProgressOnSecret } from '../../core/folder/ca-progress.js'
import { readCaHistory } from '../../core/folder/ca-rotation.js'
import { type CaSecretLocation, readCaSecretLocations } from '../../core/folder/ca-secret-locations.js'
import { readBundle, readChain, readSigningCa, type SigningCa } from '../../core/folder/ca-store.js'
import { readClusterRecord } from '../../core/folder/cluster-record.js'
import { withSecretCluster } from '../../core/managers/signer-leases.js'
import { asCertletError, codeOf } from '../../lib/errors.js'
import type { KubeClient } from '../../lib/kube/client.js'
import { annotate, type Secret, secretsPath, secretText } from '../../lib/kube/object.js'
import { type Certificate, parseCertificatesOrNone, toPem } from '../../lib/x509/certificate.js'
import { keyToPem } from '../../lib/x509/keys.js'

/** The UID of kube-system in the cluster whose kubelets this CA is for. */
export const CLUSTER_ANNOTATION = 'certlet.io/cluster'

export const secretPath = ({ namespace, name }: CaSecretLocation): string => `${secretsPath(namespace)}/${name}`

export const describeSecret = ({ namespace, name, infra }: CaSecretLocation): string =>
  `the Secret ${namespace}/${name}${infra ? ' of the infrastructure cluster' : ''}`

export const pushCommand = ({ namespace, name, infra }: CaSecretLocation): string =>
  `certlet pki push --namespace ${namespace} --name ${name}${infra ? ' --infra-kubeconfig FILE' : ''}`

/** The signing CA, then its chain. */
const certificatesOf = (dir: string, ca = readBundle(dir)[0]): string => toPem([ca, ...readChain(dir)])

export const heldCertificates = (secret: Secret | undefined): Certificate[] =>
  parseCertificatesOrNone(secretText(secret, 'tls.crt'))

export function holdsOwnCa({ cas }: Pick<Context, 'cas'>, secret: Secret): boolean {
  const [ca] = heldCertificates(secret)
  return ca !== undefined && cas.everHad(ca)
}

export function withCa(
  dir: string,
  location: CaSecretLocation,
  ca: SigningCa,
  current?: Secret,
  cluster?: string,
): Secret {
  const { name, namespace } = location
  const labels = { 'app.kubernetes.io/managed-by': 'certlet' }
  const secret: Secret = current ?? {
    apiVersion: 'v1',
    kind: 'Secret',
    type: 'kubernetes.io/tls',
    metadata: { name, namespace, labels },
  }
  const uid = readClusterRecord(dir)?.uid ?? cluster
  if (uid !== undefined) annotate(secret.metadata, CLUSTER_ANNOTATION, uid)
  recordProgressOnSecret(secret, { bundle: readBundle(dir), rotation: readCaHistory(dir).rotation })
  // kubectl apply keeps a copy of the earlier key in this annotation.
  annotate(secret.metadata, 'kubectl.kubernetes.io/last-applied-configuration', undefined)
  const base64 = (text: string): string => Buffer.from(text).toString('base64')
  const pair = { 'tls.crt': base64(certificatesOf(dir, ca.certificate)), 'tls.key': base64(keyToPem(ca.key)) }
  return { ...secret, data: { ...secret.data, ...pair } }
}

/** Updates each recorded Secret to the signing CA. Returns notices, for failures too. */
export async function refreshCaSecret(context: Context, caKeyFile: string | undefined): Promise<string[]> {
  const notices: string[] = []
  for (const location of readCaSecretLocations(context.folder.dir)) {
    try {
      const changed = await withSecretCluster(context, location, (client) =>
        refresh(context, client, location, caKeyFile),
      )
      const verb = context.dryRun ? 'would get' : 'now holds'
      if (changed) notices.push(`${describeSecret(location)} ${verb} the CA that signs`)
    } catch (error) {
      const { message } = asCertletError(error)
      notices.push(`${describeSecret(location)} was not updated: ${message}. Run: ${pushCommand(location)}`)
    }
  }
  return notices
}

async function refresh(context: Context, client: KubeClient, location: CaSecretLocation, keyFile: string | undefined) {
  const { dir, settings } = context.folder
  // The operator did not name this cluster for the key, so replace only a CA that the folder once had.
  const own = (secret: Secret | undefined): Secret => {
    if (secret && holdsOwnCa(context, secret)) return secret
    throw new Error(secret ? 'it holds a CA that this folder never had' : 'there is no such Secret')
  }
  const found = await client.find<Secret>(secretPath(location))
  if (toPem(heldCertificates(found)) === certificatesOf(dir)) return false
  own(found)
  if (settings.vault) throw new Error('the key is in Vault')
  if (context.dryRun) return true
  const ca = await readSigningCa(dir, keyFile, context.prompter).catch((error: unknown) => {
    // In a rotation the file may be the key of the other CA.
    if (!keyFile || codeOf(error) !== 'ca-key-mismatch') throw error
    return readSigningCa(dir, undefined, context.prompter)
  })
  await client.edit<Secret>(secretPath(location), (current) => withCa(dir, location, ca, own(current)))
  return true
}

/** Why a signer may still be using another CA than the folder's, or undefined. */
export async function caSecretLag(context: Context): Promise<string | undefined> {
  for (const location of readCaSecretLocations(context.folder.dir)) {
    try {
      const secret = await withSecretCluster(context, location, (client) => client.find<Secret>(secretPath(location)))
      if (!secret)
        return `${describeSecret(location)} is gone. Run: ${pushCommand(location)}, or the same with --forget`
      // The chain does not count: a leaf of the right CA verifies without a cross-certificate that is no longer sent.
      if (heldCertificates(secret)[0]?.fingerprint === readBundle(context.folder.dir)[0].fingerprint) continue
      return `${describeSecret(location)} does not hold the CA that signs now. Run: ${pushCommand(location)}`
    } catch (error) {
      const { message, hint } = asCertletError(error)
      return `${describeSecret(location)} could not be read: ${message}. ${hint}`
    }
  }
  return undefined
}
