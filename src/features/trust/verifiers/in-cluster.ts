// What the Kubernetes API shows of the clients that verify kubelets.
import { posix } from 'node:path'
import type { ClusterApi } from '../../../core/context/cluster-api.js'
import type { Context } from '../../../core/context/context.js'
import { messageOf } from '../../../lib/errors.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import { ignoreForbiddenOrMissing } from '../../../lib/kube/failures.js'
import { at, listAt, textAt } from '../../../lib/kube/json.js'
import { type ConfigMap, configMapPath } from '../../../lib/kube/object.js'
import { type Secret, secretsPath, secretText } from '../../../lib/kube/secret.js'
import { quoted } from '../../../lib/text.js'
import { parseCertificates } from '../../../lib/x509/certificate.js'
import { MIRROR_PODS, readApiServer } from '../api-server/mirror-pods.js'
import { readClusterCas } from '../cluster-ca.js'
import { describeMetricsServer, podBundleDigest } from '../metrics-server/change.js'
import { findMetricsServer, isRolledOut, type MetricsServer } from '../metrics-server/find.js'
import { metricsContainer } from '../metrics-server/tls-settings.js'
import { BUNDLE_CONFIGMAP, bundleDigest } from '../objects/bundle-configmap.js'
import { apiServerVerifiers, type ControlPlaneReports, type Verifier, type Verifiers } from './control-planes.js'

const SERVICE_ACCOUNT_CA = /^(?:\/var)?\/run\/secrets\/kubernetes\.io\/serviceaccount\/ca\.crt$/

/** The API servers in `reports`, those that only a mirror pod shows, and metrics-server. */
export async function clusterVerifiers(
  context: Context,
  view: ClusterApi,
  reports: ControlPlaneReports,
): Promise<Verifiers> {
  const { client } = view
  const unseen: string[] = []
  const note =
    (what: string) =>
    (error: unknown): undefined => {
      unseen.push(`${what} could not be read (${messageOf(error)})`)
    }
  const pods =
    (await client
      .list(MIRROR_PODS, readApiServer)
      .catch(ignoreForbiddenOrMissing)
      .catch(note("the API servers' pods"))) ?? []
  const nodeOf = (name: string): string => context.cluster.node(name)?.name ?? name
  const hasPod = (name: string): boolean => pods.some(({ node }) => node === nodeOf(name))
  const usable = new Map([...reports].filter(([name, report]) => typeof report !== 'string' || !hasPod(name)))
  const found = apiServerVerifiers(usable)
  const read = new Set([...usable.keys()].map(nodeOf))
  for (const { node, caFile, clusterCaOnly } of pods) {
    const name = `the API server of ${node}`
    // A deleted Node's mirror pod stays until it is collected.
    if (read.has(node) || !caFile || !view.nodes.has(node)) continue
    const trusted = clusterCaOnly ? await readClusterCas(client).catch(() => undefined) : undefined
    if (trusted) found.known.push({ name, trusted, loaded: true })
    else found.unknown.push(`${name} verifies with ${quoted(caFile)}, which certlet has no login to read`)
  }
  if (reports.size + pods.length === 0) found.unknown.push('no control plane is recorded')
  const metrics = await findMetricsServer(client)
    .then((server) => server && metricsVerifier(client, server))
    .catch(note('metrics-server'))
  return { known: [...found.known, ...(metrics ? [metrics] : [])], unknown: [...found.unknown, ...unseen] }
}

/** Undefined if it verifies no kubelet. Throws if its CA file cannot be read. */
export async function metricsVerifier(client: KubeClient, server: MetricsServer): Promise<Verifier | undefined> {
  const { insecure, caFile, deployment } = server
  if (insecure || deployment.spec.replicas === 0) return undefined
  const name = describeMetricsServer(server)
  if (caFile === undefined || SERVICE_ACCOUNT_CA.test(caFile))
    return { name, trusted: await readClusterCas(client), loaded: true }
  const file = await readMounted(client, server, caFile)
  if (!file) throw new Error(`its CA file ${quoted(caFile)} is in no ConfigMap or Secret`)
  // It reads the file at start, and only for certlet's ConfigMap does its pod say which one that was.
  const loaded =
    file.source !== BUNDLE_CONFIGMAP || (podBundleDigest(server) === bundleDigest(file.pem) && isRolledOut(deployment))
  return { name, trusted: parseCertificates(file.pem), loaded }
}

async function readMounted(client: KubeClient, { deployment, namespace }: MetricsServer, path: string) {
  const folderOf = (mount: unknown): string => posix.resolve('/', textAt(mount, 'mountPath') ?? '')
  const [mount] = listAt(metricsContainer(deployment), 'volumeMounts')
    .filter((each) => `${path}/`.startsWith(`${folderOf(each)}/`))
    .sort((a, b) => folderOf(b).length - folderOf(a).length)
  const volume = deployment.spec.template.spec.volumes?.find(({ name }) => name === at(mount, 'name'))
  const file = posix.join('.', textAt(mount, 'subPath') ?? '', path.slice(folderOf(mount).length))
  for (const item of [volume, ...listAt(volume, 'projected', 'sources')]) {
    const reference = at(item, 'configMap') ?? at(item, 'secret')
    const source = textAt(reference, 'name') ?? textAt(reference, 'secretName')
    const items = listAt(reference, 'items')
    const named = items.find((each) => at(each, 'path') === file)
    const key = items.length > 0 ? textAt(named, 'key') : file
    if (source === undefined || key === undefined) continue
    const pem = at(item, 'secret')
      ? secretText(await client.find<Secret>(`${secretsPath(namespace)}/${source}`), key)
      : (await client.find<ConfigMap>(configMapPath(namespace, source)))?.data?.[key]
    if (pem) return { source, pem }
  }
  return undefined
}
