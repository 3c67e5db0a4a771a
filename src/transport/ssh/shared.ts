import type { SshProxy } from '../proxy/ssh-proxy.js'
import type { Questions } from '../questions.js'
import type { SudoPassword } from '../sudo.js'
import type { ConnectorOptions } from '../transport.js'
import type { HostKeys } from './host-keys.js'

/** What one command's SSH connections have in common, whichever client makes them. */
export interface Shared {
  options: ConnectorOptions
  questions: Questions
  sudo: SudoPassword
  proxy: SshProxy
  hostKeys: HostKeys
}
