// The checks before a stage that would break something.
import { namesOf } from '../../../lib/collections.js'
import { CertletError } from '../../../lib/errors.js'
import { checkKubeletHealth } from '../../../lib/kube/cluster.js'
import { listed } from '../../../lib/text.js'
import { type Certificate, isSignedByAny, parseCertificates } from '../../../lib/x509/certificate.js'
import { type ClusterRotation, dependentsOf, namesReachedByPod } from '../../cluster-certs/index.js'
import type { RotationRun } from './run.js'

/** Before one side of the rotation is dropped. What needs it goes in the report. */
export async function refuseWhileNeeded(
  run: RotationRun,
  { cas }: ClusterRotation,
  side: 'from' | 'to',
): Promise<void> {
  const dropped = cas.map((pair) => pair[side])
  run.dependents = await dependentsOf(run.context, run.controlPlanes, dropped)
  const which = side === 'from' ? 'old' : 'new'
  if (startsPodsWithLoginOf(run, dropped)) {
    const cause = `certlet reaches the nodes with a login from the ${which} CA, and would lock itself out`
    const hint = `Run certlet cluster kubeconfig --update FILE${run.context.accessFlags ?? ''}, and then this again.`
    throw new CertletError('ca-still-needed', cause, hint)
  }
  if (run.dependents.length === 0 || run.options.force) return
  const cause = `the ${which} CA may still be needed by ${listed(namesOf(run.dependents), 20)}`
  throw new CertletError(
    'ca-still-needed',
    cause,
    'Mend each as listed below, and run this again. --force goes on without them.',
  )
}

function startsPodsWithLoginOf({ context, controlPlanes }: RotationRun, cas: readonly Certificate[]): boolean {
  const login = context.cluster.api?.client.config.tls.cert
  return (
    login !== undefined &&
    namesReachedByPod(context, controlPlanes.members).length > 0 &&
    isSignedByAny(parseCertificates(String(login)), cas)
  )
}

/**
 * A kubelet without the new CA keeps its login and its pods, but rejects the API server's reissued login. So a worker
 * that is off need not be waited for, and one that answers must be.
 */
export async function refuseWhileWorkersLag(run: RotationRun, missed: readonly string[]): Promise<void> {
  const { context, controlPlanes, options } = run
  if (options.force) return
  for (const name of missed) {
    const nodeName = context.cluster.node(name)?.name ?? name
    if (await checkKubeletHealth(controlPlanes.api, nodeName, context.timeoutMs)) continue
    throw new CertletError(
      'nodes-lag',
      `${name} is running and may not trust the new CA yet, so the next stage would end logs and exec for its pods`,
      'Mend what is reported of it, and run this again. --force goes on without it.',
    )
  }
}
