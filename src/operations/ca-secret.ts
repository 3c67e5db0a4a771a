// The signing CA as a Secret, for a signer that runs in a pod.

import { readCaHistory } from '../cluster/ca-rotation.js'
import { readBundle, readChain, readSigningCa, type SigningCa } from '../cluster/ca-store.js'
import { readClusterRecord } from '../cluster/cluster-record.js'
import { readSecretPlaces, type SecretPlace } from '../cluster/secret-record.js'
import { asCertletError, codeOf, InputError } from '../errors.js'
import type { KubeClient } from '../kube/client.js'
import { annotate } from '../kube/object.js'
import { type Secret, secretsPath, secretText } from '../kube/secret.js'
import { type Certificate, parseCertificates, toPem } from '../x509/certificate.js'
import { keyToPem } from '../x509/keys.js'
import { stampSecret } from './ca-rotation/progress.js'
import type { Run } from './run.js'

/** The UID of kube-system in the cluster whose kubelets this CA is for. */
export const CLUSTER_ANNOTATION = 'certlet.io/cluster'

export const secretPath = ({ namespace, name }: SecretPlace): string => `${secretsPath(namespace)}/${name}`

export const describePlace = ({ namespace, name, infra }: SecretPlace): string =>
  `the Secret ${namespace}/${name}${infra ? ' of the infrastructure cluster' : ''}`

export const pushCommand = ({ namespace, name, infra }: SecretPlace): string =>
  `certlet pki push --namespace ${namespace} --name ${name}${infra ? ' --infra-kubeconfig FILE' : ''}`

/** The CA that signs, then what follows each leaf. */
const certificatesOf = (dir: string, ca = readBundle(dir)[0]): string => toPem([ca, ...readChain(dir)])

export function heldCertificates(secret: Secret | undefined): Certificate[] {
  try {
    return parseCertificates(secretText(secret, 'tls.crt'))
  } catch {
    return []
  }
}

export function holdsOwnCa(run: Run, secret: Secret): boolean {
  const [ca] = heldCertificates(secret)
  return ca !== undefined && run.cas.everHad(ca)
}

export function withCa(dir: string, place: SecretPlace, ca: SigningCa, current?: Secret, cluster?: string): Secret {
  const { name, namespace } = place
  const labels = { 'app.kubernetes.io/managed-by': 'certlet' }
  const secret: Secret = current ?? {
    apiVersion: 'v1',
    kind: 'Secret',
    type: 'kubernetes.io/tls',
    metadata: { name, namespace, labels },
  }
  const uid = readClusterRecord(dir)?.uid ?? cluster
  if (uid !== undefined) annotate(secret.metadata, CLUSTER_ANNOTATION, uid)
  stampSecret(secret, { bundle: readBundle(dir), rotation: readCaHistory(dir).rotation })
  // kubectl apply keeps a copy of the earlier key there.
  annotate(secret.metadata, 'kubectl.kubernetes.io/last-applied-configuration', undefined)
  const base64 = (text: string): string => Buffer.from(text).toString('base64')
  const pair = { 'tls.crt': base64(certificatesOf(dir, ca.certificate)), 'tls.key': base64(keyToPem(ca.key)) }
  return { ...secret, data: { ...secret.data, ...pair } }
}

/** With a client of the cluster that holds the Secret. */
export async function atHome<T>(run: Run, place: SecretPlace, work: (client: KubeClient) => Promise<T>): Promise<T> {
  if (!place.infra) {
    if (run.cluster) return work(run.cluster.client)
    throw new InputError('no-kubeconfig', 'Kubernetes could not be asked', 'Name a kubeconfig with --kubeconfig.')
  }
  const { infra, timeoutMs } = run.options
  if (!infra?.kubeconfig) {
    const hint = 'Name its kubeconfig with --infra-kubeconfig.'
    throw new InputError('no-kubeconfig', 'the infrastructure cluster could not be asked', hint)
  }
  const [{ loadKubeconfig }, { KubeClient }] = await Promise.all([
    import('../kube/kubeconfig.js'),
    import('../kube/client.js'),
  ])
  const client = new KubeClient(await loadKubeconfig(infra), timeoutMs)
  return work(client).finally(() => client.close())
}

const isCurrent = ({ folder }: Run, secret: Secret | undefined): boolean =>
  toPem(heldCertificates(secret)) === certificatesOf(folder.dir)

/** Brings each remembered Secret to the CA that signs now. A failure is a notice too. */
export async function refreshCaSecret(run: Run, caKeyFile: string | undefined): Promise<string[]> {
  const notices: string[] = []
  for (const place of readSecretPlaces(run.folder.dir)) {
    try {
      const changed = await atHome(run, place, (client) => refresh(run, client, place, caKeyFile))
      const verb = run.options.readOnly ? 'would get' : 'now holds'
      if (changed) notices.push(`${describePlace(place)} ${verb} the CA that signs`)
    } catch (error) {
      const { message } = asCertletError(error)
      notices.push(`${describePlace(place)} was not updated: ${message}. Run: ${pushCommand(place)}`)
    }
  }
  return notices
}

async function refresh(run: Run, client: KubeClient, place: SecretPlace, keyFile: string | undefined) {
  const { dir, settings } = run.folder
  // Nobody named this cluster for the key just now, so it goes only where an earlier one of the folder's is.
  const own = (secret: Secret | undefined): Secret => {
    if (secret && holdsOwnCa(run, secret)) return secret
    throw new Error(secret ? 'it holds a CA that this folder never had' : 'there is no such Secret')
  }
  const found = await client.find<Secret>(secretPath(place))
  if (isCurrent(run, found)) return false
  own(found)
  if (settings.vault) throw new Error('the key is in Vault')
  if (run.options.readOnly) return true
  const ca = await readSigningCa(dir, keyFile, run.options.prompter).catch((error: unknown) => {
    // In a rotation the file may be the key of the other CA.
    if (!keyFile || codeOf(error) !== 'ca-key-mismatch') throw error
    return readSigningCa(dir, undefined, run.options.prompter)
  })
  await client.edit<Secret>(secretPath(place), (current) => withCa(dir, place, ca, own(current)))
  return true
}

/** Why a signer may still be signing with another CA than the folder does, if it may. */
export async function caSecretLag(run: Run): Promise<string | undefined> {
  for (const place of readSecretPlaces(run.folder.dir)) {
    try {
      const secret = await atHome(run, place, (client) => client.find<Secret>(secretPath(place)))
      if (!secret) return `${describePlace(place)} is gone. Run: ${pushCommand(place)}, or the same with --forget`
      // The chain does not count: a leaf of the right CA verifies without a cross-certificate that is no longer sent.
      if (heldCertificates(secret)[0]?.fingerprint === readBundle(run.folder.dir)[0].fingerprint) continue
      return `${describePlace(place)} does not hold the CA that signs now. Run: ${pushCommand(place)}`
    } catch (error) {
      const { message, hint } = asCertletError(error)
      return `${describePlace(place)} could not be read: ${message}. ${hint}`
    }
  }
  return undefined
}
