// How the proxy's scripts, and its password, are sent to a node.
import type { RemoteNode } from '../../../core/node/remote-node.js'
import type { Shell } from '../../../core/node/script.js'
import { Secret } from '../../../core/node/secret.js'
import type { DesiredProxy } from './files.js'
import shared from './shared.sh?raw'

const PASSWORD = "the proxy's password"

/** The functions of `source`, with those of shared.sh and the node templates in `uses`. */
export const proxyShell = (source: string, uses: string[] = []): Shell => ({
  sources: [shared, source],
  uses,
  errors: {
    'proxy-changed': () => [
      'a unit was restarted, or its proxy files were changed, during this run',
      'Run this again.',
    ],
    'odd-shell': () => [
      "the node's sh has no built-in echo or [, so the proxy's password would show in its process list",
      'Make sh a shell that has them built in, such as dash, bash or the usual BusyBox.',
    ],
  },
})

export const secretIfNeeded = ({ credentials }: DesiredProxy, text: string): Secret | string =>
  credentials ? new Secret(text, PASSWORD) : text

export function refuseExposedPassword(node: RemoteNode, { credentials }: DesiredProxy): void {
  const hint = 'Reach the node over SSH or with --via qga, or let the proxy admit its address without a password.'
  if (credentials) node.requirePrivateInput(PASSWORD, hint)
}
