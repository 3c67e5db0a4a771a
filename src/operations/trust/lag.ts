import { isAborting, readCaHistory } from '../../cluster/ca-rotation.js'
import { messageOf } from '../../errors.js'
import { hasLoaded, wishToVerify } from '../../node/api-server-wish.js'
import { among, clientBundle } from '../../node/ca-files.js'
import { toPem } from '../../x509/certificate.js'
import type { ClusterView } from '../kubernetes.js'
import type { Run } from '../run.js'
import { metricsServerLag } from './clients.js'
import { readCas } from './cluster-ca.js'
import { survey } from './control-planes.js'
import { BUNDLE_KEY, BUNDLE_MAP } from './published.js'
import { unrecordedControlPlanes } from './readiness.js'
import { acceptsIssuers, apiServersIn, askControlPlanes, controlPlanesOf } from './verifiers.js'

const OR_APPLY = 'or run certlet trust apply'

/** A line for each API server or metrics-server that is not known to have loaded the current bundle. */
export async function trustLag(run: Run): Promise<string[]> {
  const { planes, failures } = await survey(run, wishToVerify, run.options.timeoutMs)
  const metrics = run.cluster
    ? await metricsLag(run, run.cluster).catch(
        (error: unknown) => `metrics-server could not be checked: ${messageOf(error)}`,
      )
    : 'metrics-server could not be checked without the Kubernetes API'
  return [
    ...planes.filter(({ wish }) => wish).map(({ spec }) => `the API server of ${spec.name} has not loaded the bundle`),
    ...failures.map(({ error }) => `an API server could not be checked: ${error.message}`),
    ...unrecordedControlPlanes(run).map((name) => `${name} is not recorded as a control plane, so it was not checked`),
    ...(metrics === undefined ? [] : [metrics]),
  ]
}

/** `trust apply` publishes other CAs too, for as long as kubelets need them. */
async function metricsLag({ cas }: Run, view: ClusterView): Promise<string | undefined> {
  const published = await readCas(view.client, BUNDLE_MAP, BUNDLE_KEY).catch(() => [])
  const stillNeeded = published.filter((ca) => !cas.everHad(ca))
  return metricsServerLag(view, toPem(clientBundle({ ...cas, stillNeeded })))
}

/** The same where the folder knows of no `trust apply`: the flag may have been set by hand, or from a lost folder. */
export async function unmanagedLag(run: Run): Promise<string[]> {
  const { planes } = await survey(run, async () => undefined, run.options.timeoutMs)
  const outdated = planes
    .filter(({ server }) => server.running?.caFile === server.bundlePath && !hasLoaded(server, server.bundle))
    .map(
      ({ spec }) => `the API server of ${spec.name} verifies kubelets with an earlier bundle; restart it, ${OR_APPLY}`,
    )
  // One that has a file of its own accepts the new CA only while kubelets send the cross-certificate.
  const { rotation } = readCaHistory(run.folder.dir)
  if (!rotation) return outdated
  const sides = [rotation.from.certificate, rotation.to.certificate] as const
  const [leaving, coming] = isAborting(rotation) ? [sides[1], sides[0]] : sides
  const { known } = apiServersIn(await askControlPlanes(run, controlPlanesOf(run)))
  const lacking = known
    .filter(({ trusted }) => among(trusted, leaving))
    .filter(({ trusted }) => !among(run.cas.bundle, leaving) || !acceptsIssuers(trusted, [coming]))
    .map(({ name }) => `${name} verifies kubelets with a file that has not followed the bundle; update it, ${OR_APPLY}`)
  return [...outdated, ...lacking]
}
