// The arguments that tell the system's ssh how to reach a host.

import { once } from 'node:events'
import { writeFileSync } from 'node:fs'
import { createServer, type Socket } from 'node:net'
import { join } from 'node:path'
import { pipeline } from 'node:stream'
import { CertletError } from '../../errors.js'
import { hostPort } from '../../net/dial.js'
import { shellQuote } from '../../text.js'
import { runChild, spawnDetached } from '../child.js'
import { lastLines } from '../failures.js'
import { isProxy, proxyTo } from '../proxy.js'
import { type HostRequest, hostKeyPolicy, unlessNone } from '../ssh/config.js'
import { localUser } from '../ssh/files.js'
import { bastionOf, followJumps, hopsOf, type SshRoute } from '../ssh/route.js'
import type { ConnectorOptions, Endpoint } from '../transport.js'

// As ssh's ProxyCommand: joins its standard input and output to certlet's socket.
export const PIPE = `const socket = require('node:net').connect(process.argv[1])
for (const stream of [socket, process.stdout]) stream.on('error', () => process.exit(1))
socket.on('close', () => process.stdin.destroy())
process.stdin.pipe(socket).pipe(process.stdout)`

export type OpenSshSettings = Awaited<ReturnType<typeof resolveWithSsh>>

/** How ssh is to reach a node. */
export interface LoginPlan {
  settings: OpenSshSettings
  /** The route, and its first host, if that lies behind a proxy. */
  proxied?: { route: SshRoute<OpenSshSettings>; first: OpenSshSettings }
}

export function optionArguments(options: Record<string, string | number>): string[] {
  return Object.entries(options).flatMap(([name, value]) => ['-o', `${name}=${value}`])
}

/** The end of an ssh command line, which says where to log in. */
function hostArguments({ host, user, port, identity }: HostRequest): string[] {
  const flag = (name: string, value: string | number | undefined) => (value === undefined ? [] : [name, String(value)])
  return [...flag('-l', user), ...flag('-p', port), ...flag('-i', identity), '--', host]
}

export async function planLogin(endpoint: Endpoint, { sshProxy, timeoutMs }: ConnectorOptions): Promise<LoginPlan> {
  const node = { ...endpoint, host: endpoint.target }
  const bastion = await resolveBastion(endpoint, timeoutMs)
  if (isProxy(sshProxy)) {
    const route = await routeWithSsh(node, bastion, timeoutMs)
    const first = hopsOf(route).at(-1)
    // A ProxyCommand decides by itself how to reach its host.
    if (first && !first.proxyCommand && proxyTo(sshProxy, first.host, first.port))
      return { settings: route.settings, proxied: { route, first } }
    if (!bastion) return { settings: route.settings }
  }
  if (!bastion) return { settings: await resolveWithSsh(hostArguments(node), timeoutMs) }
  // A ProxyCommand rather than -J, which would not offer the bastion the node's --identity.
  const words = hostArguments(bastion).map((word) => shellQuote(word).replaceAll('%', '%%'))
  const jump = optionArguments({ ProxyCommand: `ssh -W '[%h]:%p' ${words.join(' ')}` })
  return { settings: await resolveWithSsh([...jump, ...hostArguments(node)], timeoutMs) }
}

/** A bastion gets the node's key, and also its user unless it has one of its own. */
async function resolveBastion(endpoint: Endpoint, timeoutMs: number): Promise<HostRequest | undefined> {
  const named = bastionOf(endpoint)
  if (!named) return undefined
  const { user: configured } = await resolveWithSsh(hostArguments(named), timeoutMs)
  const user = named.user ?? (configured === localUser() ? named.fallbackUser : undefined)
  return { ...named, user, identity: endpoint.identity }
}

/** A host's settings, as `ssh -G` resolves them. It dials nothing. */
export async function resolveWithSsh(args: string[], timeoutMs: number) {
  const { exitCode, stdout, stderr } = await runChild(spawnDetached('ssh', ['-G', '-T', ...args]), timeoutMs)
  if (exitCode !== 0) {
    throw new CertletError('bad-ssh-config', `ssh -G failed: ${lastLines(stderr)}`, 'Correct ~/.ssh/config.')
  }
  const lines = stdout.split('\n').map((line) => line.split(' '))
  const values = new Map(lines.map(([keyword = '', ...words]) => [keyword, words]))
  const text = (keyword: string) => values.get(keyword)?.join(' ') ?? ''
  // ssh -G does not quote a path that has a space.
  const paths = (keyword: string) =>
    text(keyword)
      .split(/ (?=[/~])/)
      .filter(unlessNone)
  return {
    ...hostKeyPolicy(values),
    args,
    host: text('hostname'),
    port: Number(text('port')),
    user: text('user'),
    proxyCommand: unlessNone(text('proxycommand')) || undefined,
    proxyJump: unlessNone(text('proxyjump')) || undefined,
    userKnownHosts: paths('userknownhostsfile'),
    globalKnownHosts: paths('globalknownhostsfile'),
    hostKeyAlgorithms: text('hostkeyalgorithms').split(','),
  }
}

/** The hosts between this machine and a node, as ssh would choose them. */
function routeWithSsh(node: HostRequest, bastion: HostRequest | undefined, timeoutMs: number) {
  return followJumps(node, bastion, async (request) => {
    const settings = await resolveWithSsh(hostArguments(request), timeoutMs)
    const { host, port, user } = settings
    const tokens: Record<string, string> = { h: host, n: request.host, p: String(port), r: user }
    const proxyJump = settings.proxyJump?.replace(/%(.)/g, (_, letter: string) => tokens[letter] ?? letter)
    return { ...settings, proxyJump }
  })
}

/**
 * certlet dials a proxy itself and hands ssh the connection, so ssh never sees the password. This serves it once, in a
 * login's private folder, and returns the options that send ssh there.
 */
export async function serveProxySocket(proxySocket: Socket, route: SshRoute<OpenSshSettings>, folder: string) {
  const path = join(folder, 'proxy')
  // A script for each hop, as commands within commands would need their quotes and % signs escaped at every level.
  const optionsFor = ({ settings: { host, port }, jump }: typeof route, hop: number): string[] => {
    // A jump host's ControlMaster would carry other nodes on a connection that closes with this node's.
    const command = jump
      ? ['ssh', '-S', 'none', ...optionsFor(jump, hop + 1), '-W', hostPort(host, port), ...jump.settings.args]
      : [process.execPath, '-e', PIPE, '--', path]
    const script = join(folder, `hop-${hop}`)
    writeFileSync(script, `exec ${command.map(shellQuote).join(' ')}\n`)
    return optionArguments({ ProxyCommand: `/bin/sh ${script}`, ProxyUseFdpass: 'no' })
  }
  const server = createServer((socket) => {
    server.close()
    pipeline(socket, proxySocket, socket, () => {
      for (const end of [socket, proxySocket]) end.destroy()
    })
  })
  proxySocket.once('close', () => server.close())
  await once(server.unref().listen(path), 'listening')
  return optionsFor(route, 0)
}
