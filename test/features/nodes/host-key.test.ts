import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { execaSync } from 'execa'
import { expect, test } from 'vitest'
import { readHostKey } from '../../../src/features/nodes/host-key.js'
import { scratch } from '../../support/cli.js'

const dir = scratch()
const [ed, other, ec] = ['ed25519', 'ed25519', 'ecdsa'].map((type, index) => {
  const path = join(dir, `key${index}`)
  execaSync('ssh-keygen', ['-q', '-t', type, '-N', '', '-C', 'root@node', '-f', path])
  const line = readFileSync(`${path}.pub`, 'utf8')
  return { path, line, key: line.split(' ', 2).join(' ') }
})
const saved = (bytes) => {
  writeFileSync(join(dir, 'saved'), bytes)
  return join(dir, 'saved')
}

test('a .pub file or the output of ssh-keyscan gives the best key, however it was saved', () => {
  const scan = `# node:22 SSH-2.0-OpenSSH_9.2\r\n[node]:22 ${ec.key}\r\n[node]:22 ${ed.key}\r\n\r\n`
  for (const text of [ed.line, scan, `|1|a|b ${ec.key}\n|1|c|d ${ed.key}`]) {
    expect(readHostKey(text)).toBe(ed.key)
    for (const encoding of ['utf8', 'utf16le'])
      expect(readHostKey(saved(Buffer.from(`\ufeff${text}`, encoding)))).toBe(ed.key)
  }
  expect(readHostKey(`${ec.path}.pub`)).toBe(ec.key)
})

test.each([
  ['a private key', () => ed.path, /^--host-key is a private key, which must stay on the node$/],
  [
    "a private key's text",
    () => readFileSync(ed.path, 'utf8'),
    /^--host-key is a private key, which must stay on the node$/,
  ],
  ['two machines', () => `a ${ed.key}\nb ${ec.key}`, /several machines/],
  ['two keys of a type', () => ed.line + other.line, /several machines/],
  ['a key that is cut short', () => ed.key.slice(0, -8), /cut short/],
  ['a revoked key', () => `@revoked node ${ed.key}`, /holds no/],
  ['an empty file', () => saved(''), /holds no/],
  ['a missing file', () => join(dir, 'missing'), /neither a file nor/],
])('%s is refused', (_, given, message) => {
  expect(() => readHostKey(given())).toThrow(message)
})
