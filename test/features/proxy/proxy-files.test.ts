import { spawnSync } from 'node:child_process'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { composeScript } from '../../../src/core/node/script.js'
import { settingOf } from '../../../src/features/proxy/node/diff.js'
import { envText } from '../../../src/features/proxy/node/files.js'
import { seeded } from '../../support/arbitraries.js'

const url = new URL('http://proxy.example:3128')
const password = fc.string({ unit: fc.constantFrom(...'\'"`$\\\n @:%#/é*a'), minLength: 1 })

test('any password reaches a shell that reads the environment file', () => {
  const property = fc.property(password, (password) => {
    const text = envText(settingOf({ https: { url, credentials: { user: 'ann', password } }, noProxy: ['*'] }))
    // systemd's parser differs from a shell's only in what this leaves out.
    for (const line of text.split('\n').slice(1)) expect(line).toMatch(/^\w+='[^'\\\s]*'$/)
    const { stdout } = spawnSync('sh', { input: `${text}\necho "$https_proxy"`, encoding: 'utf8' })
    expect(decodeURIComponent(new URL(stdout).password)).toBe(password)
  })
  fc.assert(property, seeded(20))
})

test.for([
  { entry: "it's", message: `NO_PROXY cannot hold "'"` },
  { entry: 'a\nLD_PRELOAD=b', message: 'NO_PROXY cannot hold "\\x0a"' },
  { entry: 'a'.repeat(128 * 1024), message: 'NO_PROXY cannot be longer than 120 KiB' },
])('refuses what would break a unit: $message', ({ entry, message }) => {
  expect(() => envText(settingOf({ https: { url }, noProxy: [entry] }))).toThrow(message)
})

test("the node's filter hides a login however it is written", () => {
  const lines = {
    "HTTPS_PROXY='http://a:b@c@host:1'": "HTTPS_PROXY='http://***@host:1'",
    'https_proxy=ann:pa://ss@host': 'https_proxy=***@host',
    'http_proxy=http://ann:x=y \\c@host': 'http_proxy=http://***@host',
    'cannot use http://ann:secret@host': '***@host',
    'NO_PROXY=a,b': 'NO_PROXY=a,b',
  }
  const script = composeScript('compare_proxy', { input: Object.keys(lines).join('\n') })
  const input = script.replace(/compare_proxy\nsection end/, 'printf "%s\\n" "$input" | redact')
  expect(spawnSync('sh', { input, encoding: 'utf8' }).stdout).toBe(`${Object.values(lines).join('\n')}\n`)
})
