import type { PromptClock } from '../prompt-clock.js'
import type { SshProxy } from '../proxy/ssh-proxy.js'
import type { SudoPassword } from '../sudo.js'
import type { ConnectorOptions } from '../transport.js'
import type { HostKeys } from './host-keys.js'

/** What one command's SSH connections have in common, whichever client makes them. */
export interface Shared {
  options: ConnectorOptions
  questions: PromptClock
  sudo: SudoPassword
  proxy: SshProxy
  hostKeys: HostKeys
}
