import { messageOf } from '../../errors.js'
import { hasLoaded, wishToVerify } from '../../node/api-server-wish.js'
import { clientBundle } from '../../node/ca-files.js'
import { toPem } from '../../x509/certificate.js'
import type { Run } from '../run.js'
import { metricsServerLag } from './clients.js'
import { survey } from './control-planes.js'
import { unrecordedControlPlanes } from './readiness.js'

/** A line for each API server or metrics-server that is not known to have loaded the current bundle. */
export async function trustLag(run: Run): Promise<string[]> {
  const { planes, failures } = await survey(run, wishToVerify, run.options.timeoutMs)
  const metrics = run.cluster
    ? await metricsServerLag(run.cluster, toPem(clientBundle(run.cas))).catch(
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

/** The same where the folder knows of no `trust apply`: the flag may have been set by hand, or from a lost folder. */
export async function unmanagedLag(run: Run): Promise<string[]> {
  const { planes } = await survey(run, async () => undefined, run.options.timeoutMs)
  return planes
    .filter(({ server }) => server.running?.caFile === server.bundlePath && !hasLoaded(server, server.bundle))
    .map(
      ({ spec }) =>
        `the API server of ${spec.name} verifies kubelets with an earlier bundle; restart it, or run certlet trust apply`,
    )
}
