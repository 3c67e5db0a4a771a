import { spawnSync } from 'node:child_process'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { readReply } from '../../../src/core/node/reply.js'
import { composeScript } from '../../../src/core/node/script.js'
import { printable, shellQuote } from '../../../src/lib/text.js'
import { seeded } from '../../support/arbitraries.js'
import { scratch, snapshot } from '../../support/cli.js'

const nasty = fc.constantFrom(...'\'"`$\\\n\r\t ;&|<>()*?[]{}!#~-é\x1b')
const text = fc.string({ unit: fc.oneof(nasty, fc.constantFrom('$(id)', "'\\''", 'a')) })

test('any text reaches the shell as one unchanged word', () => {
  const property = fc.property(fc.array(text, { minLength: 1, maxLength: 20 }), (words) => {
    const { stdout } = spawnSync('sh', { input: `printf '%s\\0' ${words.map(shellQuote).join(' ')}`, encoding: 'utf8' })
    expect(stdout.split('\0').slice(0, -1)).toEqual(words)
  })
  fc.assert(property, seeded(60))
})

test('printable text holds no control character', () => {
  fc.assert(
    fc.property(fc.string({ unit: 'binary' }), (any) => !/[\p{Cc}\p{Cf}]/u.test(printable(any))),
    seeded(300),
  )
})

test('a script that is cut short runs none of itself', () => {
  const dir = scratch()
  const parameters = {
    mark: 'm',
    pki_dir: dir,
    api_pki_dir: dir,
    aside: '',
    remove_key: false,
    bundle: 'x\n',
    ca_key: '',
    api_bundle_text: '',
  }
  const script = composeScript({ entry: 'sync_ca_files', uses: ['ca-files'] }, parameters)
  const env = { PATH: process.env.PATH, CERTLET_SANDBOX_ROOT: '' }
  spawnSync('sh', { input: script.slice(0, script.lastIndexOf('}')), env })
  expect(snapshot(dir)).toEqual({})
  spawnSync('sh', { input: script, env })
  expect(snapshot(dir)).toEqual({ 'kubelet-ca.crt': 'x\n' })
})

test('a reply ignores login noise and other marks, and must have ended', () => {
  const read = (stdout) => readReply({ stdout, stderr: '', exitCode: 0 }, 'MARK')
  const reply = read('Welcome\nOTHER error\nbusy\nMARK result\nrestarted\nMARK current\n../../etc\nMARK end\n')
  expect([reply.text('result'), reply.has('error')]).toEqual(['restarted', false])
  expect(() => reply.generation('current')).toThrow('is not a generation')
  expect(() => read('\nMARK result\nrestarted')).toThrow('ended early')
  expect(() => read('\nMARK error\nconstructor\nMARK end\n')).toThrow('unknown error')
})
