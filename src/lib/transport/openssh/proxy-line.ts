// The system's ssh behind a proxy. certlet dials the proxy itself and lends ssh the line, so no password leaves it.
import { once } from 'node:events'
import { writeFileSync } from 'node:fs'
import { createServer, type Server, type Socket } from 'node:net'
import { join } from 'node:path'
import { pipeline } from 'node:stream'
import { shellQuote } from '../../text.js'
import { hostPort } from '../failures.js'
import type { HostRequest } from '../ssh/config.js'
import { MOST_JUMPS, parseJump, tooManyJumps } from '../ssh/route.js'
import { hostArguments, optionArguments, type Resolved, resolveWithSsh } from './arguments.js'

// As ssh's ProxyCommand: joins its standard input and output to certlet's socket.
export const PIPE = `const socket = require('node:net').connect(process.argv[1])
for (const stream of [socket, process.stdout]) stream.on('error', () => process.exit(1))
socket.on('close', () => process.stdin.destroy())
process.stdin.pipe(socket).pipe(process.stdout)`

/** The way to a node, from this machine onwards. */
export interface Hops {
  first: { host: string; port: number }
  /** For each jump host, the arguments of the ssh that logs in there and leads to the next host. */
  jumps: string[][]
}

/** Undefined if the first host has a ProxyCommand: that says how to reach it. The last of `jumps` is the nearest. */
export async function hopsTo(
  name: string,
  settings: Resolved,
  jumps: HostRequest[],
  timeoutMs: number,
  depth = 0,
): Promise<Hops | undefined> {
  if (depth > MOST_JUMPS) throw tooManyJumps(name)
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

/** Serves `line` once, in a connection's private folder, and returns the options that send ssh there. */
export async function lend(line: Socket, { jumps }: Hops, folder: string): Promise<{ args: string[]; server: Server }> {
  // A script for each hop, as commands within commands would need their quotes and % signs escaped at every level.
  const through = (words: string[], hop: number): string[] => {
    const script = join(folder, `hop-${hop}`)
    writeFileSync(script, `exec ${words.map(shellQuote).join(' ')}\n`)
    return optionArguments({ ProxyCommand: `/bin/sh ${script}`, ProxyUseFdpass: 'no' })
  }
  const path = join(folder, 'line')
  let args = through([process.execPath, '-e', PIPE, '--', path], 0)
  // A jump host's ControlMaster would carry other nodes on a line that ends with this one.
  for (const [index, jump] of jumps.entries()) args = through(['ssh', '-S', 'none', ...args, ...jump], index + 1)
  const server = createServer((socket) => {
    server.close()
    pipeline(socket, line, socket, () => {
      for (const end of [socket, line]) end.destroy()
    })
  })
  await once(server.listen(path), 'listening')
  return { args, server }
}
