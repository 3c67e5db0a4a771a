import type { Socket } from 'node:net'
import { SECOND } from '../../lib/duration.js'
import { CertletError, codeOf } from '../../lib/errors.js'
import { type ProxyChoice, type ProxyDialer, proxyTo } from '../../lib/transport/proxy.js'
import type { Chain } from '../../lib/x509/certificate.js'
import { dialKubelet, kubeletChain } from '../node/probe.js'

const PROXY_MS = 5 * SECOND
const HANDSHAKE_MS = 10 * SECOND

export const MAY_INTERCEPT = 'kubelets were seen through a proxy; one that intercepts TLS shows its own certificates'

/** Handshakes with kubelets that need no login. They are direct, unless the operator has named a proxy for just this. */
export class DirectKubeletProbe {
  constructor(
    private readonly choice: ProxyChoice | undefined,
    private readonly proxies: ProxyDialer,
    private readonly timeoutMs: number,
  ) {}

  get hasProxy(): boolean {
    return this.choice !== undefined && this.choice !== 'none'
  }

  /** What the TLS server there presents. */
  async handshake(host: string, port: number): Promise<{ chain: Chain; route: 'direct' | 'proxy' }> {
    const proxy = proxyTo(this.choice, host, port)
    const within = (limitMs: number): number => Math.min(this.timeoutMs, limitMs)
    const socket: Socket = await (proxy
      ? this.proxies.dial(proxy, host, port, within(PROXY_MS)).catch(withPortAdvice)
      : dialKubelet(host, port, this.timeoutMs))
    return { chain: await kubeletChain(socket, within(HANDSHAKE_MS)), route: proxy ? 'proxy' : 'direct' }
  }
}

/** The advice goes in the message, because callers show this error without its hint. */
function withPortAdvice(error: unknown): never {
  if (codeOf(error) !== 'proxy-refused' || !(error instanceof CertletError)) throw error
  throw new CertletError(error.code, `${error.message}: see squid's SSL_ports, or tinyproxy's ConnectPort`, error.hint)
}
