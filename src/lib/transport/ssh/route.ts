import { unescape as unescapeUri } from 'node:querystring'
import { CertletError, InputError } from '../../errors.js'
import { printable, quoted } from '../../text.js'
import type { Endpoint } from '../transport.js'
import { type HostRequest, type HostSettings, parsePort, type SshConfig } from './config.js'

export const MAX_JUMPS = 8

/** A host, and the one from which it is dialled. */
export interface SshRoute {
  settings: HostSettings
  jump: SshRoute | undefined
}

export function routeTo(endpoint: Endpoint, config: SshConfig): SshRoute {
  // The last of `jumps` is the nearest to the host. Only the first may have a ProxyJump of its own.
  const through = (request: HostRequest, jumps: HostRequest[], depth: number): SshRoute => {
    if (depth > MAX_JUMPS) throw tooManyJumps(endpoint.target)
    const settings = config.resolve({ ...request, identity: endpoint.identity })
    if (jumps.length === 0 && settings.proxyCommand) {
      throw new CertletError(
        'needs-openssh',
        `~/.ssh/config has a ProxyCommand for ${quoted(request.host)}, which the built-in SSH client does not run`,
        "Use the system's ssh, with --via openssh.",
      )
    }
    const chain = jumps.length > 0 ? jumps : (settings.proxyJump?.split(',').map(parseJump) ?? [])
    const nearest = chain.at(-1)
    return { settings, jump: nearest && through(nearest, chain.slice(0, -1), depth + 1) }
  }
  const bastion = bastionOf(endpoint)
  return through({ ...endpoint, host: endpoint.target }, bastion ? [bastion] : [], 0)
}

/** Adds to a failure the setting that the built-in client skipped, which the login may have needed. */
export function explainSkipped(error: unknown, route: SshRoute): unknown {
  const skippedOn = ({ settings, jump }: SshRoute): string[] => [...settings.skipped, ...(jump ? skippedOn(jump) : [])]
  const [skipped] = skippedOn(route)
  if (!skipped || !(error instanceof CertletError) || error instanceof InputError) return error
  const message = `${error.message}; the built-in SSH client skipped a ${printable(skipped)} in ~/.ssh/config`
  const hint = `If the login needs that, use the system's ssh, with --via openssh. ${error.hint}`
  return new CertletError(error.code, message, hint, { cause: error.cause })
}

export function tooManyJumps(host: string): InputError {
  return new InputError(
    'jump-loop',
    `the route to ${quoted(host)} has more than ${MAX_JUMPS} jumps`,
    'A jump host must not match its own ProxyJump: give it "ProxyJump none" in ~/.ssh/config.',
  )
}

export function bastionOf({ bastion, bastionUser, bastionPort, user }: Endpoint): HostRequest | undefined {
  if (!bastion) return undefined
  const named = parseJump(bastion)
  return { host: named.host, user: bastionUser ?? named.user, port: bastionPort ?? named.port, fallbackUser: user }
}

/** Reads [ssh://][user@]host[:port]. An IPv6 address needs brackets only before a port. */
export function parseJump(text: string): HostRequest {
  const uri = /^ssh:\/\/(.*?)\/?$/s.exec(text)?.[1]
  const address = uri ?? text
  const at = address.lastIndexOf('@')
  const user = address.slice(0, at)
  const place = address.slice(at + 1)
  const [, host = place, port] = /^\[(.+)\](?::(.*))?$/.exec(place) ?? /^([^:]*):([^:]*)$/.exec(place) ?? []
  if (at === 0 || !/^[\w:][\w.:%-]*$/.test(host)) {
    throw new InputError('bad-bastion', `${quoted(text)} is not a jump host`, 'Write it as [user@]host[:port].')
  }
  return {
    host,
    user: at > 0 ? (uri ? unescapeUri(user) : user) : undefined,
    port: port === undefined ? undefined : parsePort(port, host),
  }
}
