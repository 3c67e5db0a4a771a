import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { createServer } from 'node:net'
import { constants } from 'node:os'
import { join } from 'node:path'
import { onTestFinished } from 'vitest'
import { parseJson } from '../../src/lib/parse-json.js'
import { scratch } from './cli.js'

/**
 * A stand-in qemu-ga, with the real one's limits: one client at a time, a status that can be read once, no `out-data`
 * for no output, and a signal in place of an exit code. Half a request stays in its parser for the next client.
 * `intercept(request, socket)` may return an answer of its own, or null for none.
 */
export async function guestAgent({ env = {}, stale = '', halfRequest = '' } = {}) {
  const agent = { path: join(scratch(), 'qga'), requests: [], intercept: () => undefined }
  const processes = new Map()
  const clients = []
  let unparsed = halfRequest

  const commands = {
    'guest-sync-delimited': ({ id }) => ({ return: id }),
    'guest-exec'({ path, arg, 'input-data': input = '' }) {
      const child = spawn(path, arg, { env })
      const output = { 'out-data': [], 'err-data': [] }
      child.stdout.on('data', (chunk) => output['out-data'].push(chunk))
      child.stderr.on('data', (chunk) => output['err-data'].push(chunk))
      child.stdin.on('error', () => {}).end(Buffer.from(input, 'base64'))
      processes.set(child.pid, { exited: false })
      child.on('close', (exitcode, signal) => {
        const status = { exited: true, ...(signal ? { signal: constants.signals[signal] } : { exitcode }) }
        for (const [name, chunks] of Object.entries(output))
          if (chunks.length > 0) status[name] = Buffer.concat(chunks).toString('base64')
        processes.set(child.pid, status)
      })
      return { return: { pid: child.pid } }
    },
    'guest-exec-status'({ pid }) {
      const status = processes.get(pid)
      if (status?.exited) processes.delete(pid)
      return status ? { return: status } : { error: { class: 'GenericError', desc: "Invalid parameter 'pid'" } }
    },
  }

  function answer(line, socket) {
    const send = (reply, prefix = '') => socket.write(`${prefix}${JSON.stringify(reply)}\n`, 'latin1')
    if (line.includes('\xff') || !line.startsWith('{"execute"')) send({ error: { desc: 'JSON parse error' } })
    const request = parseJson(line.slice(line.lastIndexOf('\xff') + 1))
    if (!request) return
    agent.requests.push(request)
    const own = agent.intercept(request, socket)
    if (own === null) return
    send(own ?? commands[request.execute](request.arguments), request.execute === 'guest-sync-delimited' ? '\xff' : '')
  }

  function serve(socket) {
    socket.write(stale, 'latin1')
    socket.setEncoding('latin1').on('data', (text) => {
      const lines = (unparsed + text).split('\n')
      unparsed = lines.pop()
      for (const line of lines) answer(line, socket)
    })
    socket.resume()
  }

  const server = createServer({ pauseOnConnect: true }, (socket) => {
    socket.on('error', () => {})
    socket.on('close', () => {
      const wasServed = clients[0] === socket
      clients.splice(clients.indexOf(socket), 1)
      if (wasServed && clients[0]) serve(clients[0])
    })
    if (clients.push(socket) === 1) serve(socket)
  })
  await once(server.listen(agent.path), 'listening')
  onTestFinished(() => {
    server.close()
    for (const socket of [...clients]) socket.destroy()
  })
  return agent
}
