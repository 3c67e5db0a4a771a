import { unescape as unescapeUri } from 'node:querystring'
import { CertletError, InputError } from '../../errors.js'
import { printable, quoted } from '../../text.js'
import type { Endpoint } from '../transport.js'
import { type HostRequest, type HostSettings, parsePort, type SshConfig } from './config.js'

const MAX_JUMPS = 8

/** A host, and the one from which it is dialled. */
export interface SshRoute<Settings = HostSettings> {
  settings: Settings
  jump: SshRoute<Settings> | undefined
}

/** The node first, and last the host that this machine dials. */
export const hopsOf = <Settings>({ settings, jump }: SshRoute<Settings>): Settings[] => [
  settings,
  ...(jump ? hopsOf(jump) : []),
]

/** Follows ProxyJump from a node. A bastion takes the place of the node's own. */
export function followJumps<Settings extends { proxyJump: string | undefined }>(
  node: HostRequest,
  bastion: HostRequest | undefined,
  resolve: (host: HostRequest) => Settings | Promise<Settings>,
): Promise<SshRoute<Settings>> {
  // The last of `jumps` is the nearest to the host. Only the first may have a ProxyJump of its own.
  const through = async (host: HostRequest, jumps: HostRequest[], depth: number): Promise<SshRoute<Settings>> => {
    if (depth > MAX_JUMPS) {
      const hint = 'A jump host must not match its own ProxyJump: give it "ProxyJump none" in ~/.ssh/config.'
      throw new InputError('jump-loop', `the route to ${quoted(node.host)} has more than ${MAX_JUMPS} jumps`, hint)
    }
    const settings = await resolve(host)
    const chain = jumps.length > 0 ? jumps : (settings.proxyJump?.split(',').map(parseJump) ?? [])
    const nearest = chain.at(-1)
    return { settings, jump: nearest && (await through(nearest, chain.slice(0, -1), depth + 1)) }
  }
  return through(node, bastion ? [bastion] : [], 0)
}

/** The built-in client's route to a node. */
export async function routeTo(endpoint: Endpoint, config: SshConfig): Promise<SshRoute> {
  const resolve = (host: HostRequest) => config.resolve({ ...host, identity: endpoint.identity })
  const route = await followJumps({ ...endpoint, host: endpoint.target }, bastionOf(endpoint), resolve)
  const first = hopsOf(route).at(-1)
  if (!first?.proxyCommand) return route
  throw new CertletError(
    'needs-openssh',
    `~/.ssh/config has a ProxyCommand for ${quoted(first.host)}, which the built-in SSH client does not run`,
    "Use the system's ssh, with --via openssh.",
  )
}

/** Adds to a failure the setting that the built-in client skipped, which the login may have needed. */
export function explainSkipped(error: unknown, route: SshRoute): unknown {
  const [skipped] = hopsOf(route).flatMap((settings) => settings.skipped)
  if (!skipped || !(error instanceof CertletError) || error instanceof InputError) return error
  const message = `${error.message}; the built-in SSH client skipped a ${printable(skipped)} in ~/.ssh/config`
  const hint = `If the login needs that, use the system's ssh, with --via openssh. ${error.hint}`
  return new CertletError(error.code, message, hint, { cause: error.cause })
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
