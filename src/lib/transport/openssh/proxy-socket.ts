// The system's ssh behind a proxy. certlet dials the proxy and hands ssh the connection, so ssh never sees the password.
import { once } from 'node:events'
import { writeFileSync } from 'node:fs'
import { createServer, type Socket } from 'node:net'
import { join } from 'node:path'
import { pipeline } from 'node:stream'
import { hostPort } from '../../net/dial.js'
import { shellQuote } from '../../text.js'
import type { HostRequest } from '../ssh/config.js'
import { followJumps, type SshRoute } from '../ssh/route.js'
import { hostArguments, type OpenSshSettings, optionArguments, resolveWithSsh } from './arguments.js'

// As ssh's ProxyCommand: joins its standard input and output to certlet's socket.
export const PIPE = `const socket = require('node:net').connect(process.argv[1])
for (const stream of [socket, process.stdout]) stream.on('error', () => process.exit(1))
socket.on('close', () => process.stdin.destroy())
process.stdin.pipe(socket).pipe(process.stdout)`

/** The hosts between this machine and a node, as ssh would choose them. */
export function routeWithSsh(node: HostRequest, bastion: HostRequest | undefined, timeoutMs: number) {
  return followJumps(node, bastion, async (request) => {
    const settings = await resolveWithSsh(hostArguments(request), timeoutMs)
    const tokens: Record<string, string> = {
      h: settings.host,
      n: request.host,
      p: `${settings.port}`,
      r: settings.user,
    }
    const proxyJump = settings.proxyJump?.replace(/%(.)/g, (_, letter: string) => tokens[letter] ?? letter)
    return { ...settings, proxyJump }
  })
}

/** Serves the connection once, in a login's private folder, and returns the options that send ssh there. */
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
