// Why a node cannot be reached by pod, and the way out.
import { CertletError, codeOf, messageOf } from '../../errors.js'
import { hasStatus } from '../../kube/failures.js'
import { at, listAt, textAt } from '../../kube/json.js'
import { printable, shorten } from '../../text.js'
import { lastLines } from '../failures.js'

const NEEDS_SSH = 'A node whose kubelet is down needs SSH: use --via ssh.'
const API_FAILURES: readonly unknown[] = ['api-unreachable', 'api-untrusted', 'api-unauthorized']
const PULL_FAILURE = /ImagePull|ErrImage|InvalidImageName|ImageInspect|RegistryUnavailable/
const START_FAILURE = /^(CreateContainer|RunContainer)/

export function podUnreachable(node: string, reason: string, hint = NEEDS_SSH): CertletError {
  return new CertletError('unreachable', `cannot reach ${printable(node)} by pod: ${reason}`, hint)
}

export function withSshHint(error: unknown): unknown {
  if (!(error instanceof CertletError) || !API_FAILURES.includes(codeOf(error))) return error
  const hint = `${error.hint} A cluster that is down or has expired cannot start a pod, and needs SSH: certlet cluster renew --control-plane USER@HOST`
  return new CertletError(error.code, error.message, hint, { cause: error })
}

/** For an error in creating the pod. */
export function asRefusal(error: unknown, namespace: string): unknown {
  if (!hasStatus(error, 400, 403, 422)) return error
  const level = /violates PodSecurity "([\w:.]+)"/.exec(messageOf(error))?.[1]
  if (level === undefined) {
    const hint = `Have the cluster's admission rules allow privileged pods in ${namespace}, or use --via ssh.`
    return new CertletError('pod-refused', messageOf(error), hint, { cause: error })
  }
  return new CertletError(
    'pod-refused',
    `Pod Security (${level}) forbids the privileged pod that --via pod needs in the namespace ${namespace}`,
    `Use --via ssh, or allow it: kubectl label --overwrite namespace ${namespace} pod-security.kubernetes.io/enforce=privileged`,
    { cause: error },
  )
}

/** Undefined while the pod runs, or may still start. */
export function podFailure(node: string, pod: unknown): CertletError | undefined {
  const status = at(pod, 'status')
  const state = at(listAt(status, 'containerStatuses')[0], 'state')
  const waiting = textAt(state, 'waiting', 'reason') ?? ''
  const detail = (source: unknown): string => lastLines(textAt(source, 'message') ?? textAt(source, 'reason') ?? '')
  if (PULL_FAILURE.test(waiting)) {
    const image = printable(shorten(textAt(listAt(pod, 'spec', 'containers')[0], 'image') ?? ''))
    return new CertletError(
      'pod-image',
      `${printable(node)} cannot pull the image ${image}: ${detail(at(state, 'waiting'))}`,
      'Name the sandbox (pause) image that the node has with --image. It shows in: crictl images',
    )
  }
  const failed = (source: unknown) =>
    new CertletError(
      'pod-failed',
      `the pod on ${printable(node)} failed: ${detail(source) || 'it ended'}`,
      'Correct that on the node, or use --via ssh.',
    )
  if (START_FAILURE.test(waiting)) return failed(at(state, 'waiting'))
  if (at(state, 'terminated')) return failed(textAt(status, 'reason') ? status : at(state, 'terminated'))
  return ['Failed', 'Succeeded'].includes(textAt(status, 'phase') ?? '') ? failed(status) : undefined
}
