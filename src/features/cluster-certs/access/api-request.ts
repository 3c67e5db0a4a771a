// Asks a control plane's own API server, with its admin.conf.
import { gunzipSync } from 'node:zlib'
import { type NodeResponse, REQUEST_TIMEOUT_MS, readResponse } from '../../../core/node/https.js'
import type { Reply } from '../../../core/node/reply.js'
import type { Shell } from '../../../core/node/script.js'
import { commandOf } from '../../../core/node/transaction.js'
import { SECOND } from '../../../lib/duration.js'
import type { HttpRequest } from '../../../lib/net/http.js'
import { day, printable } from '../../../lib/text.js'
import { loginArguments } from '../login.js'
import { componentOf, leafOf } from '../lookup.js'
import type { Leaf, NodePki } from '../model.js'
import source from './api.sh?raw'
import type { Member } from './member.js'

const MAX_RESPONSE_BYTES = 64 * 1024 * 1024

const SHELL: Shell = {
  uses: ['login', 'process'],
  sources: [source],
  errors: {
    'no-https-client': () => ['it has neither curl nor openssl', 'Install openssl on it.'],
    'api-not-running': () => ['its API server is not running', 'See why in its log, in /var/log/pods.'],
    'no-login-key': (path) => [`${printable(path)} has no key for its certificate`, 'Run: certlet cluster renew'],
  },
}

/**
 * Throws if there is no answer to `request`. The same script then reads `morePaths`, as far as time and room allow.
 * `more` has their answers in order, and lacks any that needs a request of its own.
 */
export async function requestOn({ node, pki }: Member, request: HttpRequest, morePaths: readonly string[]) {
  const { method = 'GET', path, json, headers, timeoutMs = REQUEST_TIMEOUT_MS } = request
  const [kind, first, second] = loginArguments(usableAdmin(pki))
  const entry = commandOf([['request_api'], ...morePaths.map((more, id) => ['also_get', id, more] as const)])
  const reply = await node.run(
    { ...SHELL, entry },
    {
      login_kind: kind,
      login_first: first,
      login_second: second,
      address: componentOf(pki, 'kube-apiserver')?.address ?? '',
      method,
      path,
      body: json === undefined ? '' : JSON.stringify(json),
      content_type: String(headers?.['content-type'] ?? 'application/json'),
      seconds: Math.ceil(Math.min(timeoutMs, node.options.timeoutMs) / SECOND),
    },
  )
  const response = responseIn(reply)
  if (!response) throw new Error('its API server does not answer')
  if (response.status === 401) throw new Error('its API server rejects admin.conf')
  const more = morePaths.map((_, id) => responseIn(reply.about(`also ${id}`)))
  return { response, more: more.map((one) => (one && one.status < 500 && one.status !== 401 ? one : undefined)) }
}

function usableAdmin(pki: NodePki): Leaf {
  const admin = leafOf(pki, 'admin.conf')
  const [certificate] = admin?.chain ?? []
  if (!admin || !certificate)
    throw new Error('it has no readable admin.conf; kubeadm init phase kubeconfig admin writes one')
  if (certificate.notAfter < new Date()) throw new Error(`its admin.conf expired on ${day(certificate.notAfter)}`)
  return admin
}

function responseIn(reply: Reply): NodeResponse | undefined {
  const compressed = reply.text('compressed-response')
  if (compressed === undefined) return readResponse(reply.text('response'))
  return readResponse(gunzipSync(Buffer.from(compressed, 'base64'), { maxOutputLength: MAX_RESPONSE_BYTES }).toString())
}
