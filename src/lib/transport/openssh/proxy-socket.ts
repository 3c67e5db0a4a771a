// The system's ssh behind a proxy. certlet dials the proxy and hands ssh the connection, so ssh never sees the password.
import { once } from 'node:events'
import { writeFileSync } from 'node:fs'
import { createServer, type Server, type Socket } from 'node:net'
import { join } from 'node:path'
import { pipeline } from 'node:stream'
import { hostPort } from '../../net/dial.js'
import { shellQuote } from '../../text.js'
import type { HostRequest } from '../ssh/config.js'
import { MAX_JUMPS, parseJump, tooManyJumps } from '../ssh/route.js'
import { hostArguments, type OpenSshSettings, optionArguments, resolveWithSsh } from './arguments.js'

// As ssh's ProxyCommand: joins its standard input and output to certlet's socket.
export const PIPE = `const socket = require('node:net').connect(process.argv[1])
for (const stream of [socket, process.stdout]) stream.on('error', () => process.exit(1))
socket.on('close', () => process.stdin.destroy())
process.stdin.pipe(socket).pipe(process.stdout)`

/** The hosts between this machine and a node. */
export interface Hops {
  first: { host: string; port: number }
  /** For each jump host, the arguments of the ssh that logs in there and leads to the next host. */
  jumps: string[][]
}

/** Undefined if the first host has a ProxyCommand, which then decides how to reach it. The last of `jumps` is the nearest. */
export async function hopsTo(
  name: string,
  settings: OpenSshSettings,
  jumps: HostRequest[],
  timeoutMs: number,
  depth = 0,
): Promise<Hops | undefined> {
  if (depth > MAX_JUMPS) throw tooManyJumps(name)
  const { host, port, user, proxyCommand, proxyJump } = settings
  if (jumps.length === 0 && proxyCommand) return undefined
  const tokens: Record<string, string> = { h: host, n: name, p: String(port), r: user }
  const configured = proxyJump?.replace(/%(.)/g, (_, letter: string) => tokens[letter] ?? letter)
  const chain = jumps.length > 0 ? jumps : (configured?.split(',').map(parseJump) ?? [])
  const nearest = chain.at(-1)
  if (!nearest) return { first: { host, port }, jumps: [] }
  const login = hostArguments(nearest)
  const its = await resolveWithSsh(login, timeoutMs)
  const before = await hopsTo(nearest.host, its, chain.slice(0, -1), timeoutMs, depth + 1)
  return before && { ...before, jumps: [...before.jumps, ['-W', hostPort(host, port), ...login]] }
}

/** Serves the connection once, in a connection's private folder, and returns the options that send ssh there. */
export async function serveProxySocket(
  proxySocket: Socket,
  { jumps }: Hops,
  folder: string,
): Promise<{ args: string[]; server: Server }> {
  // A script for each hop, as commands within commands would need their quotes and % signs escaped at every level.
  const through = (words: string[], hop: number): string[] => {
    const script = join(folder, `hop-${hop}`)
    writeFileSync(script, `exec ${words.map(shellQuote).join(' ')}\n`)
    return optionArguments({ ProxyCommand: `/bin/sh ${script}`, ProxyUseFdpass: 'no' })
  }
  const path = join(folder, 'proxy')
  let args = through([process.execPath, '-e', PIPE, '--', path], 0)
  // A jump host's ControlMaster would carry other nodes on a connection that closes with this node's.
  for (const [index, jump] of jumps.entries()) args = through(['ssh', '-S', 'none', ...args, ...jump], index + 1)
  const server = createServer((socket) => {
    server.close()
    pipeline(socket, proxySocket, socket, () => {
      for (const end of [socket, proxySocket]) end.destroy()
    })
  })
  await once(server.listen(path), 'listening')
  return { args, server }
}
