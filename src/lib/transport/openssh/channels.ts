import { Duplex } from 'node:stream'
import { setTimeout as sleep } from 'node:timers/promises'
import { hostPort, withTimeout } from '../../net/dial.js'
import type { Command } from '../command.js'
import { connectionLost, noForwarding, timedOut, tunnelRefused } from '../failures.js'
import type { Master } from './master.js'

const SSH_FAILED = 255

export function startThrough(master: Master, commandLine: string): Command {
  const child = master.client([], commandLine)
  const exited = child.exited.then(async (status) => {
    // A script may end with the same status as a failed ssh.
    if (status === SSH_FAILED && !(await isAlive(master))) throw connectionLost()
    return status
  })
  return { ...child, exited, abandon: child.kill }
}

export async function tunnelThrough(master: Master, server: string, host: string, port: number, timeoutMs: number) {
  master.log = ''
  const child = master.client(['-v', '-W', hostPort(host, port)])
  // ssh reports that the far end has answered only in its debug output.
  const opened = new Promise<boolean>((resolve, reject) => {
    let debugOutput = ''
    child.stderr.on('data', (chunk: Buffer) => {
      debugOutput += chunk.toString()
      if (debugOutput.includes('master session id')) resolve(true)
    })
    child.exited.then(() => resolve(false), reject)
  })
  // Read stdout from now on. Otherwise execa would drain it.
  const stream = new Duplex({
    read: () => child.stdout.resume(),
    write: (chunk, _encoding, done) => child.stdin.write(chunk, done),
    final: (done) => child.stdin.end(done),
    destroy: (error, done) => {
      child.kill()
      done(error)
    },
  })
  child.stdout.on('data', (chunk) => stream.push(chunk) || child.stdout.pause()).on('end', () => stream.push(null))
  const refusal = async () => {
    if (await opened) return undefined
    if (!(await isAlive(master))) return connectionLost()
    // The reason is printed by the master, on a pipe of its own.
    for (let turn = 0; turn < 20 && !master.log.includes('open failed'); turn++) await sleep(25)
    return /open failed: connect failed/.test(master.log) ? tunnelRefused(server, host, port) : noForwarding(server)
  }
  const failure = await withTimeout(refusal(), timeoutMs).catch(() => timedOut(timeoutMs))
  if (!failure) return stream
  stream.destroy()
  throw failure
}

async function isAlive(master: Master): Promise<boolean> {
  return (await master.client(['-O', 'check']).exited) === 0
}
