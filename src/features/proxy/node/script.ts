import type { NodeScript, Shell } from '../../../core/node/script.js'
import shared from './shared.sh?raw'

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

export const proxyScript = (entry: string, source: string, uses?: string[]): NodeScript => ({
  entry,
  ...proxyShell(source, uses),
})
