import type { ClusterApi } from '../../core/context/cluster-api.js'
import type { Context } from '../../core/context/context.js'
import { isAborting, readCaHistory } from '../../core/folder/ca-rotation.js'
import { among, clientBundle } from '../../core/node/ca-files.js'
import { messageOf } from '../../lib/errors.js'
import { toPem } from '../../lib/x509/certificate.js'
import { hasLoaded, wishToVerify } from './api-server/desired.js'
import { metricsServerLag } from './clients.js'
import { readCas } from './cluster-ca.js'
import { survey } from './control-planes.js'
import { BUNDLE_KEY, BUNDLE_MAP } from './published.js'
import { unrecordedControlPlanes } from './readiness.js'
import { acceptsIssuers, apiServersIn, askControlPlanes, controlPlanesOf } from './verifiers.js'

const OR_APPLY = 'or run certlet trust apply'

/** A line for each API server or metrics-server that is not known to have loaded the current bundle. */
export async function trustLag(context: Context): Promise<string[]> {
  const { planes, failures } = await survey(context, wishToVerify, context.timeoutMs)
  const metrics = context.cluster.api
    ? await metricsLag(context, context.cluster.api).catch(
        (error: unknown) => `metrics-server could not be checked: ${messageOf(error)}`,
      )
    : 'metrics-server could not be checked without the Kubernetes API'
  return [
    ...planes.filter(({ wish }) => wish).map(({ spec }) => `the API server of ${spec.name} has not loaded the bundle`),
    ...failures.map(({ error }) => `an API server could not be checked: ${error.message}`),
    ...unrecordedControlPlanes(context).map(
      (name) => `${name} is not recorded as a control plane, so it was not checked`,
    ),
    ...(metrics === undefined ? [] : [metrics]),
  ]
}

/** `trust apply` publishes other CAs too, for as long as kubelets need them. */
async function metricsLag({ cas }: Context, view: ClusterApi): Promise<string | undefined> {
  const published = await readCas(view.client, BUNDLE_MAP, BUNDLE_KEY).catch(() => [])
  const stillNeeded = published.filter((ca) => !cas.everHad(ca))
  return metricsServerLag(view, toPem(clientBundle({ ...cas, stillNeeded })))
}

/** The same where the folder knows of no `trust apply`: the flag may have been set by hand, or from a lost folder. */
export async function unmanagedLag(context: Context): Promise<string[]> {
  const { planes } = await survey(context, async () => undefined, context.timeoutMs)
  const outdated = planes
    .filter(({ server }) => server.running?.caFile === server.bundlePath && !hasLoaded(server, server.bundle))
    .map(
      ({ spec }) => `the API server of ${spec.name} verifies kubelets with an earlier bundle; restart it, ${OR_APPLY}`,
    )
  // One that has a file of its own accepts the new CA only while kubelets send the cross-certificate.
  const { rotation } = readCaHistory(context.folder.dir)
  if (!rotation) return outdated
  const sides = [rotation.from.certificate, rotation.to.certificate] as const
  const [leaving, coming] = isAborting(rotation) ? [sides[1], sides[0]] : sides
  const { known } = apiServersIn(await askControlPlanes(context, controlPlanesOf(context)))
  const lacking = known
    .filter(({ trusted }) => among(trusted, leaving))
    .filter(({ trusted }) => !among(context.cas.bundle, leaving) || !acceptsIssuers(trusted, [coming]))
    .map(({ name }) => `${name} verifies kubelets with a file that has not followed the bundle; update it, ${OR_APPLY}`)
  return [...outdated, ...lacking]
}
