import { Flags } from '@oclif/core'
import { InputError } from '../../../lib/errors.js'
import { quoted } from '../../../lib/text.js'
import { normalizeName } from '../../../lib/x509/names.js'
import type { Upstream } from '../node/check.js'

const DEFAULT = 'registry.k8s.io:443'

export const checkHostFlag = Flags.string({
  summary: `The registry that each node must reach through the proxy. Default: ${DEFAULT}.`,
  helpValue: 'HOST[:PORT]',
})

export function parseCheckHost(text = DEFAULT): Upstream {
  const [, bracketed, plain, digits = '443'] = /^(?:\[(.+)\]|([^:]+))(?::(\d{1,5}))?$/.exec(text.trim()) ?? []
  const [host, port] = [normalizeName(bracketed ?? plain ?? text), Number(digits)]
  if (host && !host.includes('*') && port >= 1 && port <= 65535) return { host, port }
  // A URL that was pasted here may hold a password.
  const shown = text.includes('@') ? '' : `, not ${quoted(text)}`
  throw new InputError('usage', `--check-host takes HOST or HOST:PORT${shown}`, `For example: --check-host ${DEFAULT}`)
}
