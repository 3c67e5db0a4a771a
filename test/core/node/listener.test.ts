import { execFileSync, spawn } from 'node:child_process'
import { once } from 'node:events'
import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { Reply } from '../../../src/core/node/reply.js'
import { composeScript } from '../../../src/core/node/script.js'
import { scratch } from '../../support/cli.js'
import { SHELLS } from '../../support/local-node.js'

const SERVER = `const server = net.createServer().listen(0, '127.0.0.1', () => console.log(String(server.address().port)))
process.stdin.on('data', () => server.close(() => console.log('closed')))`
const SHELL = `record() { find_listener && record_served gen-1; }
look() { if find_listener; then emit found "$bound"; fi; }
`
const LOOPBACK = '0100007F'
const FROM_RECORD = 'from-record'
const kernelNamesInodes =
  existsSync('/proc/self/fdinfo/1') && /^ino:/m.test(readFileSync('/proc/self/fdinfo/1', 'utf8'))

// The real /proc, since the sandbox's has no descriptors.
test.runIf(kernelNamesInodes).each(SHELLS)('%s trusts a recorded listener only while it is open', async (...shell) => {
  const server = spawn(process.execPath, ['-e', SERVER])
  onTestFinished(() => void server.kill())
  const port = Number(await once(server.stdout, 'data'))
  const folder = scratch()
  mkdirSync(join(folder, 'certlet'))
  const served = join(folder, 'certlet/served')
  const run = (entry, changes = {}) => {
    const portHex = port.toString(16).toUpperCase().padStart(4, '0')
    const parameters = { mark: 'mark', pki_dir: folder, port_hex: portHex, pid: server.pid, ...changes }
    const input = composeScript({ entry, uses: ['last-restart'], sources: [SHELL] }, parameters)
    const reply = new Reply(execFileSync(shell[0], [...shell.slice(1), '-s'], { input, encoding: 'utf8' }), 'mark')
    return reply.text('found')
  }

  run('record')
  const record = readFileSync(served, 'utf8').replace(LOOPBACK, FROM_RECORD)
  const lookWith = (text, changes) => {
    writeFileSync(served, text)
    return run('look', changes)
  }
  expect(lookWith(record)).toBe(FROM_RECORD)
  expect(lookWith(record, { pid: process.pid }), 'another process').toBe(LOOPBACK)
  expect(lookWith(record, { pid: '' }), 'no process').toBe(LOOPBACK)
  expect(lookWith(record, { port_hex: '0001' }), 'another port').toBeUndefined()
  expect(lookWith(record.replace('\n', '\n0')), 'another boot').toBe(LOOPBACK)
  expect(lookWith(record.slice(0, -2)), 'a short write').toBe(LOOPBACK)
  expect(lookWith(record.replace(/\n.*/, '')), 'an earlier release').toBe(LOOPBACK)

  server.stdin.write('close\n')
  await once(server.stdout, 'data')
  expect(lookWith(record), 'closed').toBeUndefined()
})
