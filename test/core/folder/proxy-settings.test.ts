import { inspect } from 'node:util'
import { expect, test } from 'vitest'
import { parseLogin } from '../../../src/core/proxy/login.js'
import { parseNoProxy } from '../../../src/core/proxy/no-proxy.js'
import { folderWith, thrown } from './support.js'

test.each([
  [' a.com , *.B.com,,.c.com. ', 'a.com,.b.com,.c.com'],
  ['a.com A.COM\na.com.', 'a.com'],
  ['10.1.2.3/8,FD00:0::1/64,10.0.0.0/8', '10.0.0.0/8,fd00::/64'],
  ['[FD00::0:1],[::1]:5000,192.0.2.1:80,reg:05000', 'fd00::1,[::1]:5000,192.0.2.1:80,reg:5000'],
  ['bücher.example', 'xn--bcher-kva.example'],
])('no-proxy %j is kept as %j', (typed, kept) => {
  expect(parseNoProxy([typed], '--no-proxy').join()).toBe(kept)
})

test.each([
  ['10.*', '10.0.0.0/8'],
  ['192.168.*.*', '192.168.0.0/16'],
  ['172.16.', '172.16.0.0/16'],
  ['https://reg.example.com:5000/v2', 'reg.example.com:5000'],
  ['$(hostname)', 'No shell'],
  ['a.com;b.com', 'commas'],
  ['node-*', 'Give the domain'],
  ['*', 'proxy unset'],
  ['10.0.0.0/33', '10.0.0.0/8'],
  ['10.1', 'Write entries'],
  ['010.0.0.1', 'Write entries'],
  ['a.com:70000', 'Write entries'],
])('no-proxy %j is refused, with the fix', (typed, fix) => {
  const { exitCode, message, hint } = thrown(() => parseNoProxy([`a.com,${typed}`], '--no-proxy'))
  expect([exitCode, message, hint]).toEqual([2, expect.stringContaining(`"${typed}"`), expect.stringContaining(fix)])
})

test('too many no-proxy entries are refused', () => {
  const entries = Array.from({ length: 1001 }, (_, index) => `h${index}`)
  expect(parseNoProxy(entries.slice(1), 'x')).toHaveLength(1000)
  expect(thrown(() => parseNoProxy(entries, 'x')).message).toContain('limit')
})

test.each([
  'SEKRET',
  'u:',
  ':SEKRET',
  'username: u\npassword: SEKRET',
  '"u:SEKRET"',
  'http://u:SEKRET@h',
  'u:SEKRET\uFFFD',
  'u:SEK\tRET',
  `u:${'SEKRET'.repeat(700)}`,
])('bad login %# is refused, and not shown', (text) => {
  const error = thrown(() => parseLogin(text, 'X'))
  expect(error.code).toBe('bad-credentials')
  expect(inspect(error)).not.toContain('SEK')
})

test.each([
  'proxy:\n    httpsProxy: http://u:SEKRET@h:3128',
  'proxy:\n    httpsProxy: u:SEKRET@h:3128',
  'proxy:\n    httpsProxy: http://u:SEKRET #1@h:3128',
  'proxy:\n    httpsProxy: http://u:SEKRET: x@h:3128',
  'proxy:\n    httpsProxy: "http://u:SEKRET\\q@h"',
  'proxy:\n    HTTPS_PROXY=http://u:SEKRET@h',
  'proxy: {httpsProxy: http://u:a,SEKRET,b@h}',
  'proxy: http://u:SEKRET@h',
  'proxy:\n    httpsProxy: h\n    credentials: u:SEKRET',
  'proxy:\n    httpsProxy: h\n    credentials: {env: "u:SEKRET"}',
  'proxy:\n    httpsProxy: h\n    password: SEKRET',
  'proxy:\n    httpsProxy: h\n    password: *SEKRET',
  'proxy:\n    httpsProxy: h\n    password: @SEKRET',
  'proxy:\n    httpsProxy: h\n    noProxy:\n      - u:SEKRET@h',
  'sshProxy: http://u:SEKRET@h',
])('a password in certlet.yaml is refused, and not shown: %j', (setting) => {
  const error = thrown(() => folderWith(`version: 1\nsettings:\n  ${setting}\n`))
  expect(error).toMatchObject({ exitCode: 2, message: expect.stringMatching(/line \d/) })
  expect(inspect(error)).not.toMatch(/SEKRET/i)
})

test.each([
  ['proxy: {noProxy: [a.com]}', 'no URL'],
  ['proxy: {httpsProxy: "socks5://h"}', 'not an http://'],
  ['proxy: {httpsProxy: h, credentials: {env: A, file: b}}', 'one source'],
  ['proxy: {httpProxi: h}', 'unknown key'],
])('%j is refused', (setting, cause) => {
  expect(thrown(() => folderWith(`version: 1\nsettings:\n  ${setting}\n`)).message).toContain(cause)
})
