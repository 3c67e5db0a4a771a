// What the Kubernetes API shows of the clients that verify kubelets.
import type { ClusterApi } from '../../../core/context/cluster-api.js'
import type { ClusterView } from '../../../core/context/cluster-view.js'
import { MINUTE, SECOND } from '../../../lib/duration.js'
import { messageOf } from '../../../lib/errors.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import { commandLineOf, findMount, flagValue } from '../../../lib/kube/container.js'
import { isRolledOut } from '../../../lib/kube/deployment.js'
import { ignoreForbiddenOrMissing } from '../../../lib/kube/failures.js'
import { at, listAt, textAt } from '../../../lib/kube/json.js'
import { isReady } from '../../../lib/kube/nodes.js'
import { type ConfigMap, configMapPath, type Secret, secretsPath, secretText } from '../../../lib/kube/object.js'
import { pollUntil } from '../../../lib/poll.js'
import { printable, quoted } from '../../../lib/text.js'
import { parseCertificates } from '../../../lib/x509/certificate.js'
import { DIGEST_ANNOTATION } from '../api-server/manifest.js'
import { CA_FLAG } from '../ca-flag.js'
import { readClusterCas } from '../cluster-ca.js'
import { findMetricsServer, type MetricsServer } from '../metrics-server/find.js'
import { metricsContainer } from '../metrics-server/tls-settings.js'
import { BUNDLE_CONFIGMAP, bundleDigest } from '../objects/bundle-configmap.js'
import { apiServerVerifiers, type ControlPlaneReport, type Verifier, type Verifiers } from './control-planes.js'

export type ApiServerPod = Awaited<ReturnType<typeof listApiServerPods>>[number]

const PODS = '/api/v1/namespaces/kube-system/pods'
// A kubelet that fails to replace a mirror pod tries again at the pod's next sync, a minute and some jitter later.
const REPLACEMENT_TIMEOUT_MS = 2 * MINUTE
const SERVICE_ACCOUNT_CA = /^(?:\/var)?\/run\/secrets\/kubernetes\.io\/serviceaccount\/ca\.crt$/

/** The mirror pods of the API servers' static pods. */
export function listApiServerPods(client: KubeClient) {
  return client.list(`${PODS}?labelSelector=component%3Dkube-apiserver`, (pod) => {
    const container = listAt(pod, 'spec', 'containers').find((each) => textAt(each, 'name') === 'kube-apiserver')
    const node = textAt(pod, 'spec', 'nodeName')
    if (!container || !node) return undefined
    const commandLine = commandLineOf(container)
    // Undefined if it verifies no kubelet.
    const caFile = flagValue(commandLine, CA_FLAG)
    const clusterCaOnly = caFile !== undefined && caFile === flagValue(commandLine, 'client-ca-file')
    const instance = textAt(pod, 'status', 'containerStatuses', '0', 'containerID')
    const digest = textAt(pod, 'metadata', 'annotations', DIGEST_ANNOTATION)
    return { node, instance, ready: isReady(pod), container, commandLine, caFile, clusterCaOnly, digest }
  })
}

/** Waits until a Node's mirror pod has this digest annotation, so that a `doctor` straight after sees the change. */
export function awaitMirrorPod(client: KubeClient, node: string, digest: string | undefined, signal: AbortSignal) {
  return pollUntil(
    () => client.get(`${PODS}/kube-apiserver-${node}`).catch(() => undefined),
    (pod) => !pod || textAt(pod, 'metadata', 'annotations', DIGEST_ANNOTATION) === digest,
    { timeoutMs: REPLACEMENT_TIMEOUT_MS, intervalMs: SECOND / 2, signal },
  )
}

/** The API servers in `reports`, those that only a mirror pod shows, and metrics-server. */
export async function clusterVerifiers(
  cluster: ClusterView,
  { client, nodes }: ClusterApi,
  reports: readonly ControlPlaneReport[],
): Promise<Verifiers> {
  const unreadable: string[] = []
  const noteFailure = (what: string, error: unknown): undefined =>
    void unreadable.push(`${what} could not be read (${messageOf(error)})`)
  const pods =
    (await listApiServerPods(client)
      .catch(ignoreForbiddenOrMissing)
      .catch((error: unknown) => noteFailure("the API servers' pods", error))) ?? []
  const nodeOf = ({ name }: ControlPlaneReport): string => cluster.node(name)?.name ?? name
  // Where the login failed, the mirror pod stands in for it.
  const usable = reports.filter((report) => report.ca || !pods.some(({ node }) => node === nodeOf(report)))
  const { known, unknown } = apiServerVerifiers(usable)
  const covered = new Set(usable.map(nodeOf))
  for (const { node, caFile, clusterCaOnly } of pods) {
    // A deleted Node's mirror pod stays until it is garbage-collected.
    if (covered.has(node) || !caFile || !nodes.has(node)) continue
    const name = `the API server of ${node}`
    const trusted = clusterCaOnly ? await readClusterCas(client).catch(() => undefined) : undefined
    if (trusted) known.push({ name, trusted, loaded: true })
    else unknown.push(`${name} verifies with ${quoted(caFile)}, which certlet has no login to read`)
  }
  if (reports.length + pods.length === 0) unknown.push('no control plane is recorded')
  const metrics = await findMetricsServer(client)
    .then((server) => server && metricsVerifier(client, server))
    .catch((error: unknown) => noteFailure('metrics-server', error))
  if (metrics) known.push(metrics)
  return { known, unknown: [...unknown, ...unreadable].map(printable) }
}

/** Undefined if it verifies no kubelet. Throws if its CA file cannot be read. */
export async function metricsVerifier(client: KubeClient, server: MetricsServer): Promise<Verifier | undefined> {
  const { title: name, insecure, caFile, podDigest, deployment } = server
  if (insecure || deployment.spec.replicas === 0) return undefined
  if (caFile === undefined || SERVICE_ACCOUNT_CA.test(caFile))
    return { name, trusted: await readClusterCas(client), loaded: true }
  const file = await readMountedFile(client, server, caFile)
  if (!file) throw new Error(`its CA file ${quoted(caFile)} is in no ConfigMap or Secret`)
  // It reads the file only at start. Only for certlet's ConfigMap does an annotation say which version that was.
  const loaded = file.source !== BUNDLE_CONFIGMAP || (podDigest === bundleDigest(file.pem) && isRolledOut(deployment))
  return { name, trusted: parseCertificates(file.pem), loaded }
}

async function readMountedFile(client: KubeClient, { deployment, namespace }: MetricsServer, path: string) {
  const { volume, file } = findMount(deployment.spec.template.spec, metricsContainer(deployment), path)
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
