import { execFileSync } from 'node:child_process'
import { closeSync, constants, openSync, unlinkSync, writeSync } from 'node:fs'
import { Socket } from 'node:net'
import { join } from 'node:path'
import { createInterface } from 'node:readline'
import type { SandboxNode } from './node.js'

/** Answers the stand-in systemctl, which writes "VERB NODE PID UNIT" to a named pipe and waits on one of its own. */
export function serveSystemctl(folder: string, nodes: ReadonlyMap<string, SandboxNode>): Socket {
  const path = join(folder, 'requests')
  execFileSync('mkfifo', [path])
  // Held open for writing too, or the pipe would end with its first writer.
  const requests = new Socket({ fd: openSync(path, constants.O_RDWR | constants.O_NONBLOCK), writable: false })
  createInterface(requests).on('line', async (line) => {
    const [verb = '', name = '', pid, unit = ''] = line.split(' ')
    const node = nodes.get(name)
    if (!node) return
    // As under systemd, the restart succeeds even if the kubelet then fails to start.
    await node.systemctl(verb, unit).catch(() => {})
    reply(node.machine.path(`run/reply.${Number(pid)}`))
  })
  return requests
}

function reply(path: string): void {
  try {
    const pipe = openSync(path, constants.O_RDWR | constants.O_NONBLOCK)
    unlinkSync(path)
    writeSync(pipe, '\n')
    closeSync(pipe)
  } catch {
    // The sandbox was closed, so nobody waits for the reply.
  }
}
