import type { Socket } from 'node:net'
import { CertletError, codeOf } from '../../errors.js'
import { variableIn } from '../../net/proxy.js'
import { type ProxyChoice, proxyTo } from './choice.js'
import type { ProxyDialer } from './dialer.js'

const CREDENTIALS =
  'Set CERTLET_SSH_PROXY=http://USER:PASSWORD@HOST:PORT, with % written as %25, or run on a terminal to be asked.'
const WRONG_CREDENTIALS =
  "They were tried once. Correct them where they come from: the proxy's URL, HTTPS_PROXY, or certlet proxy set."

/** The proxy that the operator chose for SSH, if any. */
export class SshProxy {
  constructor(
    private readonly choice: ProxyChoice | undefined,
    private readonly dialer: ProxyDialer,
  ) {}

  get isChosen(): boolean {
    return this.choice !== undefined && this.choice !== 'none'
  }

  covers(host: string, port: number): boolean {
    return proxyTo(this.choice, host, port) !== undefined
  }

  /** Undefined if the host is to be dialled directly. */
  async dial(host: string, port: number, timeoutMs: number): Promise<Socket | undefined> {
    const proxy = proxyTo(this.choice, host, port)
    if (!proxy) return undefined
    return this.dialer.dial(proxy, host, port, timeoutMs).catch((error: unknown) => {
      throw error instanceof CertletError ? withSshHint(error, port) : error
    })
  }

  /** Explains an unreachable host when only one of HTTPS_PROXY and "env" is set, as often happens under cron or sudo. */
  suggest(error: unknown): unknown {
    if (codeOf(error) !== 'unreachable' || !(error instanceof CertletError)) return error
    const variable = variableIn(process.env, 'HTTPS_PROXY')
    if (this.choice === 'env' && !variable) {
      const message = `${error.message} (dialled directly, as HTTPS_PROXY is not set)`
      return new CertletError(error.code, message, error.hint, { cause: error })
    }
    if (this.choice !== undefined || !variable) return error
    const hint = `${error.hint} SSH follows ${variable.name} only with: --ssh-proxy env`
    return new CertletError(error.code, error.message, hint, { cause: error })
  }
}

function withSshHint(error: CertletError, port: number): CertletError {
  const as = (code: string, hint: string) => new CertletError(code, error.message, hint, { cause: error })
  switch (error.code) {
    // Behind a proxy, this is how a machine that is down or still booting appears.
    case 'proxy-upstream':
      return as('unreachable', `${error.hint} If the address is wrong, give another with --target.`)
    case 'proxy-refused':
      return as(error.code, allowPort(port))
    case 'proxy-credentials':
      return as(error.code, /wants a user name/.test(error.message) ? CREDENTIALS : WRONG_CREDENTIALS)
    default:
      return error
  }
}

function allowPort(port: number): string {
  return `Most proxies allow CONNECT to port 443 alone. Ask for port ${port}: in squid's SSL_ports and Safe_ports, or as a ConnectPort of tinyproxy.`
}
