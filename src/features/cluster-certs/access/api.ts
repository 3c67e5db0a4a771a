// The Kubernetes API as the control planes see it. It needs no kubeconfig, no route and no new credential.
import type { NodeResponse } from '../../../core/node/https.js'
import { CertletError, codeOf, messageOf } from '../../../lib/errors.js'
import { ANSWER_TOO_LARGE, KubeClient, type Relay } from '../../../lib/kube/client.js'
import type { HttpRequest, HttpResponse } from '../../../lib/net/http.js'
import { serialQueue } from '../../../lib/serial-queue.js'
import { listed } from '../../../lib/text.js'
import { requestOn } from './api-request.js'
import type { Member } from './member.js'

/** For a script's output, and for what that unpacks to. */
const TOO_LARGE: readonly unknown[] = ['output-too-large', 'ERR_BUFFER_TOO_LARGE']
const MAX_EXTRA_READS = 15

interface WaitingRead {
  request: HttpRequest
  resolve(response: NodeResponse): void
}

/** Tries each control plane, beginning with the one that answered last. */
class ControlPlaneRelay implements Relay {
  // An SSH server may allow few sessions on a connection, and a change of that control plane needs some of them.
  readonly #queue = serialQueue()
  /** A rollout reads the pods of many nodes at once, so each script also answers the reads that wait behind it. */
  readonly #waiting = new Set<WaitingRead>()
  #preferred: Member | undefined

  constructor(private readonly members: readonly Member[]) {}

  async request(request: HttpRequest): Promise<HttpResponse> {
    const isRead = (request.method ?? 'GET') === 'GET'
    const { status, body } = await new Promise<NodeResponse>((resolve, reject) => {
      const read = { request, resolve }
      if (isRead) this.#waiting.add(read)
      this.#queue(async () => {
        const isAnswered = isRead && !this.#waiting.delete(read)
        if (!isAnswered) resolve(await this.#send(request))
      }).catch(reject)
    })
    return { status, headers: {}, body: Buffer.from(body) }
  }

  async #send(request: HttpRequest): Promise<NodeResponse> {
    const failures: string[] = []
    let answer: NodeResponse | undefined
    let isTooLarge = false
    for (const member of new Set([...(this.#preferred ? [this.#preferred] : []), ...this.members])) {
      request.signal?.throwIfAborted()
      try {
        answer = await this.#sendWithWaiting(member, request)
        // Its own etcd member may be the only one that is cut off.
        if (answer.status >= 500) continue
        this.#preferred = member
        break
      } catch (error) {
        isTooLarge ||= TOO_LARGE.includes(codeOf(error))
        failures.push(`${member.spec.name}: ${messageOf(error)}`)
      }
    }
    if (answer) return answer
    throw isTooLarge ? tooLarge(failures) : unreachable(failures)
  }

  async #sendWithWaiting(member: Member, request: HttpRequest): Promise<NodeResponse> {
    const reads = [...this.#waiting].filter((read) => !read.request.signal?.aborted).slice(0, MAX_EXTRA_READS)
    const paths = reads.map((read) => read.request.path)
    const { response, more } = await requestOn(member, request, paths)
    for (const [index, read] of reads.entries()) {
      const answer = more[index]
      if (!answer) continue
      this.#waiting.delete(read)
      read.resolve(answer)
    }
    return response
  }
}

function tooLarge(failures: readonly string[]): CertletError {
  const cause = `an answer of the Kubernetes API is too large to pass through a node (${listed(failures, 3)})`
  return new CertletError(ANSWER_TOO_LARGE, cause, 'Check that the control planes have gzip and base64.')
}

function unreachable(failures: readonly string[]): CertletError {
  return new CertletError(
    'api-unreachable',
    `the Kubernetes API cannot be reached (${listed(failures, 3) || 'no control plane answers'})`,
    'If certificates have expired, certlet cluster renew repairs them. Otherwise see why the API server and etcd are down.',
  )
}

/** It follows later changes of `members`. A write may be sent twice, so it needs a precondition or must be idempotent. */
export function controlPlaneClient(members: readonly Member[], timeoutMs: number): KubeClient {
  const server = new URL('https://control-plane')
  const config = {
    context: 'admin.conf',
    server,
    host: server.host,
    route: 'direct',
    tls: {},
    impersonation: {},
  } as const
  return new KubeClient(config, timeoutMs, new ControlPlaneRelay(members))
}
