import type { ClusterApi } from '../../core/context/cluster-api.js'
import type { Context } from '../../core/context/context.js'
import { isAborting, readCaHistory } from '../../core/folder/ca-rotation.js'
import { among, clientBundle } from '../../core/node/ca-files.js'
import { messageOf } from '../../lib/errors.js'
import { toPem } from '../../lib/x509/certificate.js'
import { surveyControlPlanes } from './api-server/control-planes.js'
import { filesToVerify, hasLoadedBundle } from './api-server/desired-files.js'
import { readCas } from './cluster-ca.js'
import { unrecordedControlPlanes } from './guards/kubelet-readiness.js'
import { BUNDLE_CONFIGMAP, BUNDLE_KEY } from './objects/bundle-configmap.js'
import { whyMetricsServerIsOutdated } from './objects/plan.js'
import { acceptsIssuers, apiServerVerifiers, controlPlanesOf, readControlPlanes } from './verifiers/control-planes.js'

const OR_APPLY = 'or run certlet trust apply'

/** A line for each API server or metrics-server that is not known to have loaded the current bundle. */
export async function findOutdatedClients(context: Context): Promise<string[]> {
  const { controlPlanes: planes, failures } = await surveyControlPlanes(context, filesToVerify, context.timeoutMs)
  const metrics = context.cluster.api
    ? await metricsLag(context, context.cluster.api).catch(
        (error: unknown) => `metrics-server could not be checked: ${messageOf(error)}`,
      )
    : 'metrics-server could not be checked without the Kubernetes API'
  return [
    ...planes
      .filter(({ desired: wish }) => wish)
      .map(({ spec }) => `the API server of ${spec.name} has not loaded the bundle`),
    ...failures.map(({ error }) => `an API server could not be checked: ${error.message}`),
    ...unrecordedControlPlanes(context).map(
      (name) => `${name} is not recorded as a control plane, so it was not checked`,
    ),
    ...(metrics === undefined ? [] : [metrics]),
  ]
}

/** `trust apply` publishes other CAs too, for as long as kubelets need them. */
async function metricsLag({ cas }: Context, view: ClusterApi): Promise<string | undefined> {
  const published = await readCas(view.client, BUNDLE_CONFIGMAP, BUNDLE_KEY).catch(() => [])
  const stillNeeded = published.filter((ca) => !cas.everHad(ca))
  return whyMetricsServerIsOutdated(view, toPem(clientBundle({ ...cas, stillNeeded })))
}

/** The same where the folder knows of no `trust apply`: the flag may have been set by hand, or from a lost folder. */
export async function findOutdatedUnmanagedClients(context: Context): Promise<string[]> {
  const { controlPlanes: planes } = await surveyControlPlanes(context, async () => undefined, context.timeoutMs)
  const outdated = planes
    .filter(({ server }) => server.running?.caFile === server.bundlePath && !hasLoadedBundle(server, server.bundle))
    .map(
      ({ spec }) => `the API server of ${spec.name} verifies kubelets with an earlier bundle; restart it, ${OR_APPLY}`,
    )
  // One that has a file of its own accepts the new CA only while kubelets send the cross-certificate.
  const { rotation } = readCaHistory(context.folder.dir)
  if (!rotation) return outdated
  const sides = [rotation.from.certificate, rotation.to.certificate] as const
  const [leaving, coming] = isAborting(rotation) ? [sides[1], sides[0]] : sides
  const { known } = apiServerVerifiers(await readControlPlanes(context, controlPlanesOf(context)))
  const lacking = known
    .filter(({ trusted }) => among(trusted, leaving))
    .filter(({ trusted }) => !among(context.cas.bundle, leaving) || !acceptsIssuers(trusted, [coming]))
    .map(({ name }) => `${name} verifies kubelets with a file that has not followed the bundle; update it, ${OR_APPLY}`)
  return [...outdated, ...lacking]
}
