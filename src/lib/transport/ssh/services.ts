// What the built-in SSH client and the system's ssh have in common.
import type { Socket } from 'node:net'
import { setTimeout as sleep } from 'node:timers/promises'
import { CertletError } from '../../errors.js'
import { hostPort } from '../../net/dial.js'
import { noAnswerWithin } from '../../net/failures.js'
import { unreachable } from '../failures.js'
import type { PromptClock } from '../prompt-clock.js'
import { type ProxyDialer, proxyTo } from '../proxy.js'
import type { SudoPassword } from '../root-shell.js'
import type { ConnectorOptions, Endpoint } from '../transport.js'
import type { HostKeys } from './host-keys.js'

const RETRIES = 5
const FIRST_WAIT_MS = 100
const CREDENTIALS =
  'Set CERTLET_SSH_PROXY=http://USER:PASSWORD@HOST:PORT, with % written as %25, or run on a terminal to be asked.'
const WRONG_CREDENTIALS =
  "They were tried once. Correct them where they come from: the proxy's URL, HTTPS_PROXY, or certlet proxy set."

/** Shared by all SSH connections of one command. */
export interface SshServices {
  options: ConnectorOptions
  clock: PromptClock
  sudo: SudoPassword
  proxies: ProxyDialer
  hostKeys: HostKeys
  newLifetime(): AbortController
}

type Host = { host: string; port: number }

/** The server hung up before the login finished, as sshd does at random above MaxStartups. */
export class LoginDropped extends Error {}

/** Waits with exponential backoff and jitter. Throws after the last retry. */
export async function backOff(drop: LoginDropped, retries: number, { host, port }: Host, signal: AbortSignal) {
  const reason = `it hung up ${RETRIES + 1} times before the SSH login finished (${drop.message})`
  if (retries === RETRIES) throw unreachable(hostPort(host, port), reason)
  await sleep(FIRST_WAIT_MS * 2 ** retries * (0.5 + Math.random()), undefined, { signal })
}

export function loginWithin<T>(
  { options: { timeoutMs }, clock }: SshServices,
  { host, port }: Host,
  login: Promise<T>,
) {
  return clock.within(login, timeoutMs, () => unreachable(hostPort(host, port), noAnswerWithin(timeoutMs)))
}

export const sudoFor = ({ sudo }: SshServices, endpoint: Endpoint, user: string) =>
  (endpoint.sudo ?? user !== 'root') ? sudo : undefined

/** Undefined if the host is to be dialled directly. */
export async function dialByProxy(
  { options, proxies }: SshServices,
  { host, port }: Host,
): Promise<Socket | undefined> {
  const proxy = proxyTo(options.sshProxy, host, port)
  if (!proxy) return undefined
  return proxies.dial(proxy, host, port, options.timeoutMs).catch((error: unknown) => {
    throw error instanceof CertletError ? withSshHint(error, port) : error
  })
}

function withSshHint(error: CertletError, port: number): CertletError {
  const { code, message, hint } = error
  const hints: Record<string, string> = {
    'proxy-upstream': `${hint} If the address is wrong, give another --target to node bootstrap or node edit.`,
    'proxy-refused': `Most proxies allow CONNECT to port 443 alone. Ask for port ${port}: in squid's SSL_ports and Safe_ports, or as a ConnectPort of tinyproxy.`,
    'proxy-credentials': /wants a user name/.test(message) ? CREDENTIALS : WRONG_CREDENTIALS,
  }
  if (!hints[code]) return error
  // Behind a proxy, "upstream" is how a machine that is down or still booting appears.
  return new CertletError(code === 'proxy-upstream' ? 'unreachable' : code, message, hints[code], { cause: error })
}
