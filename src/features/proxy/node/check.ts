import { isIP } from 'node:net'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import { badReply } from '../../../core/node/reply.js'
import { SECOND } from '../../../lib/duration.js'
import { CertletError } from '../../../lib/errors.js'
import { hostPort } from '../../../lib/net/dial.js'
import { type ProxyServer, proxyText } from '../../../lib/net/proxy.js'
import { quoted } from '../../../lib/text.js'
import { type DesiredProxy, requireWayForCredentials, sealedIfSecret } from './diff.js'
import type { ProxyFacts } from './facts.js'
import { refuseWithoutUnits } from './guards.js'

const LONGEST_WAIT_SECONDS = 10

const NO_ANSWER = new Map([
  ['refused', 'the connection was refused'],
  ['unknown-name', 'its name is not known there'],
  ['no-route', 'there is no route to it'],
  ['closed', 'the connection failed, or was closed without an answer'],
  ['silent', 'it does not answer'],
  ['not-http', 'what answers is no HTTP proxy'],
  ['untrusted', 'its certificate is not trusted there'],
])

export interface Upstream {
  host: string
  port: number
}

/** Unlike a private registry, it has a certificate that the system's roots vouch for. */
export const PUBLIC_REGISTRY = 'registry.k8s.io'

/**
 * Asks each proxy, from the node, for `upstream`. Throws proxy-credentials, proxy-unreachable, proxy-refused,
 * proxy-upstream or proxy-unchecked. A script does it, because guest agents and some SSH servers forward nothing.
 */
export async function checkProxy(
  node: RemoteNode,
  facts: ProxyFacts,
  wish: DesiredProxy,
  upstream: Upstream,
): Promise<void> {
  requireWayForCredentials(node, wish)
  refuseWithoutUnits(facts)
  const { https, http } = wish
  const target = hostPort(upstream.host, upstream.port)
  if (https) judge(await ask(node, wish, https, `CONNECT ${target}`, upstream), https, target)
  if (!http || (https && proxyText(http) === proxyText(https))) return
  // A proxy for plain HTTP alone need grant no tunnel, and a registry need not serve plain HTTP.
  const plain = { ...upstream, port: upstream.port === 443 ? 80 : upstream.port }
  const url = `http://${hostPort(plain.host, plain.port)}/`
  const status = await ask(node, wish, http, `HEAD ${url}`, plain)
  if (!/^(?!40[137])\d{3}$|^slow$/.test(status)) judge(status, http, url)
}

async function ask(
  node: RemoteNode,
  wish: DesiredProxy,
  proxy: ProxyServer,
  question: string,
  upstream: Upstream,
): Promise<string> {
  const { url, credentials } = proxy
  const target = hostPort(upstream.host, upstream.port)
  const isTls = url.protocol === 'https:'
  const host = url.hostname.replace(/^\[|\]$/g, '')
  const port = Number(url.port || (isTls ? 443 : 80))
  const login = credentials && Buffer.from(`${credentials.user}:${credentials.password}`).toString('base64')
  // The script's echo adds the last line feed.
  const request = (...lines: string[]): string => `${lines.join('\r\n')}\r\n\r`
  const reply = await node.runAgainIfDropped(
    'check_proxy',
    {
      ways: isTls ? 'openssl' : 'bash nc',
      proxy_host: host,
      proxy_port: port,
      proxy_address: hostPort(host, port),
      tls_name: isIP(host) ? `-verify_ip ${host}` : `-verify_hostname ${host} -servername ${host}`,
      ca_text: wish.ca ?? '',
      request: sealedIfSecret(
        wish,
        request(`${question} HTTP/1.1`, `Host: ${target}`, ...(login ? [`Proxy-Authorization: Basic ${login}`] : [])),
      ),
      proxy_url: sealedIfSecret(wish, proxyText(proxy)),
      tunnel_url: question.startsWith('CONNECT') && !isTls ? `https://${target}/v2/` : '',
      is_public: upstream.host === PUBLIC_REGISTRY,
      own_request: request('OPTIONS * HTTP/1.1', `Host: ${url.host}`, 'Max-Forwards: 0'),
      // Two questions fit into one timeout, and there are three at most.
      patience: Math.min(Math.max(Math.floor(node.options.timeoutMs / SECOND / 2), 1), LONGEST_WAIT_SECONDS),
    },
    2,
  )
  return reply.text('status') ?? ''
}

function judge(status: string, { url, credentials }: ProxyServer, target: string): void {
  const proxy = `the proxy ${url.host}`
  if (status === '401' || status === '407') {
    const cause = credentials ? 'refused the user name or password' : 'wants a user name and password'
    throw new CertletError(
      'proxy-credentials',
      `the proxy ${cause} (${url.host} answered ${status})`,
      'Give the right ones: see certlet proxy set --help.',
    )
  }
  if (/^2\d\d$/.test(status)) return
  const otherwise = 'If the nodes pull from elsewhere, name that registry with --check-host.'
  if (/^5\d\d$|^slow$/.test(status)) {
    const cause =
      status === 'slow' ? `answers, but did not reach ${target} in time` : `answered ${status} when asked for ${target}`
    throw new CertletError('proxy-upstream', `${proxy} ${cause}`, `Mend the proxy's way there. ${otherwise}`)
  }
  if (/^\d{3}$/.test(status)) {
    const hint = `Have the proxy allow that for this node. ${otherwise}`
    throw new CertletError('proxy-refused', `${proxy} answered ${status} when asked for ${target}`, hint)
  }
  if (status === 'intercepts') {
    const message = `through ${proxy}, ${target} has a certificate that the node would not trust`
    throw new CertletError(
      'proxy-refused',
      message,
      `Give the proxy's CA: certlet proxy set --ca-file FILE. ${otherwise}`,
    )
  }
  if (status === 'no-way') {
    const tools = url.protocol === 'https:' ? 'openssl' : 'bash or nc'
    const message = `${proxy} cannot be checked from a node without ${tools}`
    throw new CertletError('proxy-unchecked', message, `Install ${tools} there, or pass --force.`)
  }
  const cause = NO_ANSWER.get(status)
  if (!cause) throw badReply(`unknown status ${quoted(status)}`)
  const hint =
    status === 'untrusted'
      ? "Give the proxy's CA to certlet proxy set."
      : "Check the proxy's URL (certlet proxy show), and that the node may connect to it."
  throw new CertletError('proxy-unreachable', `the node cannot use ${proxy}: ${cause}`, hint)
}
