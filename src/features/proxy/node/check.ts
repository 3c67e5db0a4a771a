// Checks from a node that the proxy answers, accepts the credentials and reaches the registry.
import { isIP } from 'node:net'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import { badReply } from '../../../core/node/reply.js'
import { SECOND } from '../../../lib/duration.js'
import { CertletError } from '../../../lib/errors.js'
import { hostPort } from '../../../lib/net/dial.js'
import { portOf, proxyText } from '../../../lib/net/proxy.js'
import { quoted } from '../../../lib/text.js'
import source from './check.sh?raw'
import type { DesiredProxy } from './files.js'
import { proxyShell, refuseExposedPassword, secretIfNeeded } from './script.js'

const CHECK_PROXY = { entry: 'check_proxy', ...proxyShell(source) }
const MAX_WAIT_SECONDS = 10

const NO_ANSWER = new Map([
  ['refused', 'the connection was refused'],
  ['unknown-name', 'the node cannot resolve its name'],
  ['no-route', 'there is no route to it'],
  ['closed', 'the connection failed, or was closed without an answer'],
  ['silent', 'it does not answer'],
  ['not-http', 'the server there is not an HTTP proxy'],
  ['untrusted', 'its certificate is not trusted on the node'],
])

export interface Upstream {
  host: string
  port: number
}

/** Unlike a private registry, it has a certificate that the system's roots trust. */
const PUBLIC_REGISTRY = 'registry.k8s.io'

/**
 * Asks each proxy, from the node, for `upstream`. Throws proxy-credentials, proxy-unreachable, proxy-refused,
 * proxy-upstream or proxy-unchecked. A script does it, because guest agents and some SSH servers cannot forward ports.
 */
export async function checkProxy(node: RemoteNode, desired: DesiredProxy, upstream: Upstream): Promise<void> {
  refuseExposedPassword(node, desired)
  const { httpsProxy, httpProxy } = desired
  if (httpsProxy) {
    const target = hostPort(upstream.host, upstream.port)
    const status = await requestStatus(node, desired, new URL(httpsProxy), `CONNECT ${target}`, upstream)
    refuseFailure(status, desired, new URL(httpsProxy), target)
  }
  if (!httpProxy || httpProxy === httpsProxy) return
  // A proxy for plain HTTP need not allow CONNECT. A registry need not serve plain HTTP, so only a refusal fails.
  const plain = { ...upstream, port: upstream.port === 443 ? 80 : upstream.port }
  const target = `http://${hostPort(plain.host, plain.port)}/`
  const status = await requestStatus(node, desired, new URL(httpProxy), `HEAD ${target}`, plain)
  if (!/^(?!40[137])\d{3}$|^slow$/.test(status)) refuseFailure(status, desired, new URL(httpProxy), target)
}

async function requestStatus(
  node: RemoteNode,
  desired: DesiredProxy,
  url: URL,
  requestLine: string,
  upstream: Upstream,
): Promise<string> {
  const { credentials } = desired
  const target = hostPort(upstream.host, upstream.port)
  const isTls = url.protocol === 'https:'
  const host = url.hostname.replace(/^\[|\]$/g, '')
  const port = portOf(url)
  const login = credentials && Buffer.from(`${credentials.user}:${credentials.password}`).toString('base64')
  const authorization = login ? [`Proxy-Authorization: Basic ${login}`] : []
  // The script's echo adds the last line feed.
  const request = (...lines: string[]): string => `${lines.join('\r\n')}\r\n\r`
  const parameters = {
    tools: isTls ? 'openssl' : 'bash nc',
    proxy_host: host,
    proxy_port: port,
    proxy_address: hostPort(host, port),
    tls_name: isIP(host) ? `-verify_ip ${host}` : `-verify_hostname ${host} -servername ${host}`,
    ca_text: desired.ca ?? '',
    request: secretIfNeeded(desired, request(`${requestLine} HTTP/1.1`, `Host: ${target}`, ...authorization)),
    proxy_url: secretIfNeeded(desired, proxyText({ url, credentials })),
    tunnel_url: requestLine.startsWith('CONNECT') && !isTls ? `https://${target}/v2/` : '',
    is_public: upstream.host === PUBLIC_REGISTRY,
    options_request: request('OPTIONS * HTTP/1.1', `Host: ${url.host}`, 'Max-Forwards: 0'),
    // Two requests fit into one timeout, and there are three at most.
    wait_seconds: Math.min(Math.max(Math.floor(node.options.timeoutMs / SECOND / 2), 1), MAX_WAIT_SECONDS),
  }
  return (await node.run(CHECK_PROXY, parameters, 2)).text('status') ?? ''
}

function refuseFailure(status: string, { credentials }: DesiredProxy, url: URL, target: string): void {
  const proxy = `the proxy ${url.host}`
  if (status === '401' || status === '407') {
    const cause = credentials ? 'refused the user name or password' : 'requires a user name and password'
    const message = `the proxy ${cause} (${url.host} answered ${status})`
    throw new CertletError('proxy-credentials', message, 'Give the right ones: see certlet proxy set --help.')
  }
  if (/^2\d\d$/.test(status)) return
  const otherRegistry = 'If the nodes pull from elsewhere, name that registry with --check-host.'
  if (/^5\d\d$|^slow$/.test(status)) {
    const cause =
      status === 'slow' ? `answers, but did not reach ${target} in time` : `answered ${status} when asked for ${target}`
    const hint = `Check the proxy's own connection to it. ${otherRegistry}`
    throw new CertletError('proxy-upstream', `${proxy} ${cause}`, hint)
  }
  if (/^\d{3}$/.test(status)) {
    const hint = `Allow that on the proxy for this node. ${otherRegistry}`
    throw new CertletError('proxy-refused', `${proxy} answered ${status} when asked for ${target}`, hint)
  }
  if (status === 'intercepts') {
    const message = `through ${proxy}, ${target} has a certificate that the node would not trust`
    const hint = `Give the proxy's CA: certlet proxy set --ca-file FILE. ${otherRegistry}`
    throw new CertletError('proxy-refused', message, hint)
  }
  if (status === 'no-tool') {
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
