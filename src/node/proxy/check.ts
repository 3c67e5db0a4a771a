import { isIP } from 'node:net'
import { SECOND } from '../../duration.js'
import { CertletError } from '../../errors.js'
import { type ProxyServer, proxyText } from '../../net/proxy.js'
import { quoted } from '../../text.js'
import { hostPort } from '../../transport/failures.js'
import type { RemoteNode } from '../remote-node.js'
import { badReply } from '../reply.js'
import type { ProxyFacts } from './facts.js'
import { refuseWithoutUnits } from './guards.js'
import { type ProxyWish, requireWayForCredentials } from './wish.js'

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

/**
 * Asks each proxy, from the node, for a tunnel to `upstream`. Throws proxy-credentials, proxy-unreachable or
 * proxy-unchecked, and returns warnings. A script does it, because guest agents and some SSH servers forward nothing.
 */
export async function checkProxy(
  node: RemoteNode,
  facts: ProxyFacts,
  wish: ProxyWish,
  upstream: { host: string; port: number },
): Promise<string[]> {
  requireWayForCredentials(node, wish)
  refuseWithoutUnits(facts)
  const target = hostPort(upstream.host, upstream.port)
  const proxies = new Map(
    [wish.https, wish.http].flatMap((proxy) => (proxy ? [[proxyText(proxy), proxy] as const] : [])),
  )
  const warnings: string[] = []
  for (const proxy of proxies.values()) {
    const warning = judge(await ask(node, proxy, target, wish.ca), proxy, target)
    if (warning) warnings.push(warning)
  }
  return warnings
}

async function ask(node: RemoteNode, { url, credentials }: ProxyServer, target: string, ca = ''): Promise<string> {
  const isTls = url.protocol === 'https:'
  const host = url.hostname.replace(/^\[|\]$/g, '')
  const port = Number(url.port || (isTls ? 443 : 80))
  const login = credentials && Buffer.from(`${credentials.user}:${credentials.password}`).toString('base64')
  // The script's echo adds the last line feed.
  const request = (...lines: string[]): string => `${lines.join('\r\n')}\r\n\r`
  const reply = await node.runAgainIfDropped('check_proxy', {
    ways: isTls ? 'openssl' : 'bash nc',
    proxy_host: host,
    proxy_port: port,
    proxy_address: hostPort(host, port),
    tls_name: isIP(host) ? `-verify_ip ${host}` : `-verify_hostname ${host} -servername ${host}`,
    ca_text: isTls ? ca : '',
    request: request(
      `CONNECT ${target} HTTP/1.1`,
      `Host: ${target}`,
      ...(login ? [`Proxy-Authorization: Basic ${login}`] : []),
    ),
    own_request: request('OPTIONS * HTTP/1.1', `Host: ${url.host}`, 'Max-Forwards: 0'),
    // Two questions must fit into one timeout.
    patience: Math.min(Math.max(Math.floor(node.line.timeoutMs / SECOND / 2), 1), LONGEST_WAIT_SECONDS),
  })
  return reply.text('status') ?? ''
}

/** Gives a warning, if there is one. */
function judge(status: string, { url, credentials }: ProxyServer, target: string): string | undefined {
  const proxy = `the proxy ${url.host}`
  if (status === '401' || status === '407') {
    const cause = credentials ? 'refused the user name or password' : 'wants a user name and password'
    throw new CertletError(
      'proxy-credentials',
      `the proxy ${cause} (${url.host} answered ${status})`,
      'Give the right ones: see certlet proxy set --help.',
    )
  }
  if (/^2\d\d$/.test(status)) return undefined
  if (/^\d{3}$/.test(status))
    return `${proxy} answered ${status} when asked for ${target}, so pulls from there may fail`
  if (status === 'slow') return `${proxy} answers, but did not reach ${target} in time`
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
