// The Kubernetes API as the control planes see it. It needs no kubeconfig, no route and no new credential.
import { gunzipSync } from 'node:zlib'
import { type NodeResponse, REQUEST_TIMEOUT_MS, readResponse } from '../../../core/node/https.js'
import type { Reply } from '../../../core/node/reply.js'
import type { NodeScript } from '../../../core/node/script.js'
import { SECOND } from '../../../lib/duration.js'
import { CertletError, codeOf, messageOf } from '../../../lib/errors.js'
import { ANSWER_TOO_LARGE, KubeClient, type Relay } from '../../../lib/kube/client.js'
import type { HttpRequest, HttpResponse } from '../../../lib/net/http.js'
import { serialQueue } from '../../../lib/serial-queue.js'
import { day, listed, printable } from '../../../lib/text.js'
import { loginArguments } from '../login.js'
import { componentOf, leafOf } from '../lookup.js'
import type { Leaf, NodePki } from '../model.js'
import source from './api.sh?raw'
import type { Member } from './member.js'

const MAX_RESPONSE_BYTES = 64 * 1024 * 1024
/** For a script's output, and for what that unpacks to. */
const TOO_LARGE: readonly unknown[] = ['output-too-large', 'ERR_BUFFER_TOO_LARGE']

const REQUEST: NodeScript = {
  entry: 'request_api',
  uses: ['login', 'process'],
  sources: [source],
  errors: {
    'no-https-client': () => ['it has neither curl nor openssl', 'Install openssl on it.'],
    'api-not-running': () => ['its API server is not running', 'See why in its log, in /var/log/pods.'],
    'no-login-key': (path) => [`${printable(path)} has no key for its certificate`, 'Run: certlet cluster renew'],
  },
}

/** One request to a control plane's own API server, with its admin.conf. Throws if there is no answer. */
async function requestOn({ node, pki }: Member, request: HttpRequest): Promise<NodeResponse> {
  const { method = 'GET', path, json, headers, timeoutMs = REQUEST_TIMEOUT_MS } = request
  const [kind, first, second] = loginArguments(usableAdmin(pki))
  const reply = await node.run(REQUEST, {
    login_kind: kind,
    login_first: first,
    login_second: second,
    address: componentOf(pki, 'kube-apiserver')?.address ?? '',
    method,
    path,
    body: json === undefined ? '' : JSON.stringify(json),
    content_type: String(headers?.['content-type'] ?? 'application/json'),
    seconds: Math.ceil(Math.min(timeoutMs, node.options.timeoutMs) / SECOND),
  })
  const response = readResponse(responseText(reply))
  if (!response) throw new Error('its API server does not answer')
  if (response.status === 401) throw new Error('its API server rejects admin.conf')
  return response
}

function usableAdmin(pki: NodePki): Leaf {
  const admin = leafOf(pki, 'admin.conf')
  const [certificate] = admin?.chain ?? []
  if (!admin || !certificate)
    throw new Error('it has no readable admin.conf; kubeadm init phase kubeconfig admin writes one')
  if (certificate.notAfter < new Date()) throw new Error(`its admin.conf expired on ${day(certificate.notAfter)}`)
  return admin
}

function responseText(reply: Reply): string | undefined {
  const compressed = reply.text('compressed-response')
  if (compressed === undefined) return reply.text('response')
  return gunzipSync(Buffer.from(compressed, 'base64'), { maxOutputLength: MAX_RESPONSE_BYTES }).toString()
}

/** Tries each control plane, beginning with the one that answered last. */
class ControlPlaneRelay implements Relay {
  // An SSH server allows ten sessions on a connection, and a change of that control plane needs some of them.
  readonly #queue = serialQueue()
  #preferred: Member | undefined

  constructor(private readonly members: readonly Member[]) {}

  request(request: HttpRequest): Promise<HttpResponse> {
    return this.#queue(() => this.#send(request))
  }

  async #send(request: HttpRequest): Promise<HttpResponse> {
    const failures: string[] = []
    let answer: HttpResponse | undefined
    let isTooLarge = false
    for (const member of new Set([...(this.#preferred ? [this.#preferred] : []), ...this.members])) {
      request.signal?.throwIfAborted()
      try {
        const { status, body } = await requestOn(member, request)
        answer = { status, headers: {}, body: Buffer.from(body) }
        // Its own etcd member may be the only one that is cut off.
        if (status >= 500) continue
        this.#preferred = member
        break
      } catch (error) {
        isTooLarge ||= TOO_LARGE.includes(codeOf(error))
        failures.push(`${member.spec.name}: ${messageOf(error)}`)
      }
    }
    if (answer) return answer
    if (isTooLarge) {
      const cause = `an answer of the Kubernetes API is too large to pass through a node (${listed(failures, 3)})`
      throw new CertletError(ANSWER_TOO_LARGE, cause, 'Check that the control planes have gzip and base64.')
    }
    throw new CertletError(
      'api-unreachable',
      `the Kubernetes API cannot be reached (${listed(failures, 3) || 'no control plane answers'})`,
      'If certificates have expired, certlet cluster renew repairs them. Otherwise see why the API server and etcd are down.',
    )
  }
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
