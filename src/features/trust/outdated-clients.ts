// Tells a CA rotation which clients have yet to load the current bundle. Each result is a sentence about one client.

import { isAborting } from '../../core/ca-rotation/stages.js'
import type { Context } from '../../core/context/context.js'
import { readCaHistory } from '../../core/folder/ca-rotation.js'
import { clientBundle, includesCa, type OwnCas } from '../../core/node/ca-files.js'
import { messageOf } from '../../lib/errors.js'
import type { KubeClient } from '../../lib/kube/client.js'
import { isRolledOut } from '../../lib/kube/deployment.js'
import { printable } from '../../lib/text.js'
import { toPem } from '../../lib/x509/certificate.js'
import { filesToVerify, hasLoadedBundle } from './api-server/desired-files.js'
import { surveyControlPlanes } from './api-server/survey.js'
import { unrecordedControlPlanes } from './guards/kubelet-readiness.js'
import { findMetricsServer } from './metrics-server/find.js'
import { BUNDLE_ANNOTATION, mountsBundle } from './metrics-server/tls-settings.js'
import { BUNDLE_CONFIGMAP, bundleDigest, isPublished, readPublishedBundle } from './objects/bundle-configmap.js'
import { acceptsIssuers, apiServerVerifiers, controlPlanesOf, readControlPlanes } from './verifiers/control-planes.js'

const OR_APPLY = 'or run certlet trust apply'

/** For a folder that records `trust apply`. A client that cannot be checked counts as outdated. */
export async function findOutdatedClients(context: Context): Promise<string[]> {
  const { cas, cluster } = context
  const { controlPlanes, failures } = await surveyControlPlanes(context, (node, server) =>
    filesToVerify(node, server, cas),
  )
  const metrics = cluster.api
    ? await checkMetricsServer(cluster.api.client, cas)
    : 'metrics-server could not be checked without the Kubernetes API'
  const outdated = controlPlanes.filter(({ desired }) => desired)
  const unrecorded = unrecordedControlPlanes(context)
  return [
    ...outdated.map(({ spec }) => `the API server of ${spec.name} has not loaded the bundle`),
    ...failures.map(({ message }) => `an API server could not be checked: ${message}`),
    ...unrecorded.map((name) => `${name} is not recorded as a control plane, so it was not checked`),
    ...(metrics === undefined ? [] : [metrics]),
  ]
}

async function checkMetricsServer(client: KubeClient, cas: OwnCas): Promise<string | undefined> {
  // `trust apply` publishes other CAs too, for as long as kubelets need them.
  const published = await readPublishedBundle(client).catch(() => [])
  const stillNeeded = published.filter((ca) => !cas.everHad(ca))
  return whyMetricsServerIsOutdated(client, toPem(clientBundle({ ...cas, stillNeeded }))).catch(
    (error: unknown) => `metrics-server could not be checked: ${messageOf(error)}`,
  )
}

/** Undefined if metrics-server has loaded this bundle, or verifies nothing. */
export async function whyMetricsServerIsOutdated(client: KubeClient, bundlePem: string): Promise<string | undefined> {
  const server = await findMetricsServer(client)
  if (!server || server.insecure) return undefined
  const digest = bundleDigest(bundlePem)
  const because = (reason: string): string => printable(`${server.title} has not loaded the bundle: ${reason}`)
  if (server.caFile === undefined) return because("it trusts only the cluster's own CA")
  if (mountsBundle(server.deployment) && !(await isPublished(client, server.namespace, bundlePem)))
    return because(`the ConfigMap ${server.namespace}/${BUNDLE_CONFIGMAP} holds another`)
  if (server.podDigest !== digest) return because(`its pods lack the annotation ${BUNDLE_ANNOTATION}: ${digest}`)
  return isRolledOut(server.deployment) ? undefined : because('its rollout is not finished')
}

/** For a folder that records no `trust apply`: the flag may have been set by hand, or from a folder that was lost. */
export async function findOutdatedUnmanagedClients(context: Context): Promise<string[]> {
  const { folder, connections, cas } = context
  const { controlPlanes } = await surveyControlPlanes(context)
  const notRestarted = controlPlanes
    .filter(({ server }) => server.running?.caFile === server.bundlePath && !hasLoadedBundle(server, server.bundle))
    .map(
      ({ spec }) => `the API server of ${spec.name} verifies kubelets with an earlier bundle; restart it, ${OR_APPLY}`,
    )
  const { rotation } = readCaHistory(folder.dir)
  if (!rotation) return notRestarted
  // An API server with a CA file of its own accepts the new CA only while kubelets send the cross-certificate.
  const [from, to] = [rotation.from.certificate, rotation.to.certificate]
  const [outgoing, incoming] = isAborting(rotation) ? [to, from] : [from, to]
  const { known } = apiServerVerifiers(await readControlPlanes(connections, controlPlanesOf(context)))
  const withOwnFile = known
    .filter(({ trusted }) => includesCa(trusted, outgoing))
    .filter(({ trusted }) => !includesCa(cas.bundle, outgoing) || !acceptsIssuers(trusted, [incoming]))
    .map(({ name }) => `${name} verifies kubelets with a file that differs from the bundle; update it, ${OR_APPLY}`)
  return [...notRestarted, ...withOwnFile]
}
