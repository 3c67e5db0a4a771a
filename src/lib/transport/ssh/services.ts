// What the built-in SSH client and the system's ssh have in common.
import { hostPort } from '../../net/dial.js'
import { noAnswerWithin } from '../../net/failures.js'
import type { StartCommand } from '../command.js'
import { unreachable } from '../failures.js'
import type { PromptClock } from '../prompt-clock.js'
import type { SshProxy } from '../proxy/ssh-proxy.js'
import { RootShell } from '../root-shell.js'
import type { SudoPassword } from '../sudo.js'
import type { Endpoint, TransportOptions } from '../transport.js'
import type { HostKeys } from './host-keys.js'

/** Shared by all SSH connections of one command. */
export interface SshServices {
  options: TransportOptions
  clock: PromptClock
  sudo: SudoPassword
  proxy: SshProxy
  hostKeys: HostKeys
}

/** Runs a login within the timeout. Its signal aborts if it fails or times out. */
export async function logInWithin<T>(
  { options: { timeoutMs }, clock }: SshServices,
  { host, port }: { host: string; port: number },
  logIn: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const stop = new AbortController()
  const late = () => unreachable(hostPort(host, port), noAnswerWithin(timeoutMs))
  try {
    return await clock.within(logIn(stop.signal), timeoutMs, late)
  } catch (error) {
    stop.abort()
    throw error
  }
}

export function rootShell({ sudo }: SshServices, endpoint: Endpoint, user: string, start: StartCommand): RootShell {
  return new RootShell(start, user, (endpoint.sudo ?? user !== 'root') ? sudo : undefined)
}
