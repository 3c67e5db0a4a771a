import { execFileSync, spawnSync } from 'node:child_process'
import { existsSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import fc from 'fast-check'
import { expect, test, vi } from 'vitest'
import { HostKeys } from '../../../src/lib/transport/ssh/host-keys.js'
import { KnownHosts } from '../../../src/lib/transport/ssh/known-hosts.js'
import { keyLine } from '../../../src/lib/transport/ssh/wire.js'
import { scratch } from '../../support/cli.js'
import { keygen } from './keygen.js'

const [mine, other, rsa] = [keygen().key, keygen().key, keygen('rsa').key]

function file(text) {
  const path = join(scratch(), 'known_hosts')
  if (text !== undefined) writeFileSync(path, text)
  return path
}

function linesFound(path, name) {
  const { stdout } = spawnSync('ssh-keygen', ['-F', name, '-f', path], { encoding: 'utf8' })
  return [...stdout.matchAll(/found: line (\d+)/g)].map(([, line]) => Number(line))
}

function judge(text, { prompter, acceptNewHostKey = false, readOnly = false, ...rest } = {}) {
  const path = file(text)
  const settings = { host: 'n1', port: 22, userKnownHosts: [path], globalKnownHosts: [], ...rest }
  const hostKeys = new HostKeys({ acceptNewHostKey, readOnly }, prompter)
  return { path, settings, hostKeys, verify: (pin) => hostKeys.verify(settings, mine, pin, 'ssh') }
}

test('finds the lines that ssh-keygen -F finds', () => {
  const name = fc.constantFrom('n1', 'n10', 'n1.example', '10.0.0.1', 'fd00::5', '[n1]:2222', '[fd00::5]:2222')
  const pattern = fc.oneof(name, fc.constantFrom('*', 'n?', 'N1', 'n*e', '!n1', '!*.example', '10.0.*', '[*]:2222'))
  const marker = fc.constantFrom('', '', '', '@revoked ', '@cert-authority ', '# ', '  ')
  const line = fc.tuple(marker, fc.array(pattern, { minLength: 1, maxLength: 3 })).map(([m, p]) => `${m}${p} ${mine}\n`)
  const property = fc.property(fc.array(line, { maxLength: 12 }), name, (lines, host) => {
    const path = file(lines.join(''))
    expect(new KnownHosts(path).allEntries(host).map((entry) => entry.line)).toEqual(linesFound(path, host))
  })
  fc.assert(property, { seed: 12, numRuns: 60 })
})

test('reads names that ssh-keygen hashed, and learns their key types', async () => {
  const { path, settings, hostKeys, verify } = judge(`n2 ${other}\n[n1]:2222 ${mine}\nn1 ${rsa}\n`)
  execFileSync('ssh-keygen', ['-H', '-f', path], { stdio: 'ignore' })
  expect(hostKeys.check({ ...settings, port: 2222 }, mine, undefined)).toBe(true)
  await expect(verify()).rejects.toMatchObject({ code: 'host-key-changed' })
  expect(hostKeys.preferredTypes(settings, undefined)[0]).toBe('ssh-rsa')
  expect(hostKeys.preferredTypes(settings, mine)[0]).toBe('ssh-ed25519')
})

test.each([
  ['listed', `n1 ${mine}`, undefined, undefined],
  ['listed beside an old key', `n1 ${other}\nn1 ${mine}`, undefined, undefined],
  ['listed in a file from Windows', Buffer.from(`\ufeffn1\t${mine} note\r\n`, 'utf16le'), undefined, undefined],
  ['absent', `n10 ${mine}`, undefined, 'unknown-host-key'],
  ['absent but pinned', undefined, mine, undefined],
  ['pinned, and listed with another type', `n1 ${rsa}`, mine, undefined],
  ['pinned, and listed with another key', `n1 ${other}`, mine, 'host-key-changed'],
  ['listed, and pinned with another key', `n1 ${mine}`, other, 'other-machine'],
  ['revoked', `n1 ${mine}\n@revoked * ${mine}`, mine, 'host-key-revoked'],
  ['known only by an authority', `@cert-authority n* ${mine}`, undefined, 'needs-openssh'],
])('a host that is %s', async (_what, text, pin, code) => {
  const verdict = judge(text).verify(pin)
  expect(await verdict.catch((error) => error.code)).toBe(code)
})

test('a changed key is refused whatever the flags, with a command that removes it', async () => {
  const { path, verify } = judge(`# first\n[n1]:2222 ${other}\n`, { port: 2222, acceptNewHostKey: true })
  const error = await verify().catch((error) => error)
  expect(error.message).toContain(`line 2 of ${path}`)
  execFileSync('sh', ['-c', error.hint.split('run: ')[1]], { stdio: 'ignore' })
  expect(linesFound(path, '[n1]:2222')).toEqual([])
})

test.each([false, true])('an accepted key is asked about once and appended (hashed: %s)', async (hashesNames) => {
  const confirm = vi.fn(async () => true)
  const { path, verify } = judge(`n2 ${other}`, { prompter: { confirm }, hashesNames })
  await Promise.all([verify(), verify()])
  const fingerprint = execFileSync('ssh-keygen', ['-lf', '-'], { input: mine, encoding: 'utf8' }).split(' ')[1]
  expect(confirm.mock.calls).toEqual([[expect.stringContaining(fingerprint), 'lasting']])
  expect([linesFound(path, 'n2'), linesFound(path, 'n1')]).toEqual([[1], [2]])
  expect(readFileSync(path, 'utf8').includes('n1 ')).toBe(!hashesNames)
})

test('a dry run and a refusal write nothing', async () => {
  const dry = judge(undefined, { acceptNewHostKey: true, readOnly: true })
  await dry.verify()
  const refused = judge(undefined, { prompter: { confirm: async () => false } })
  await expect(refused.verify()).rejects.toMatchObject({ code: 'unknown-host-key' })
  expect([dry.path, refused.path].filter((path) => existsSync(path))).toEqual([])
})

test.each(['ed25519', 'ecdsa', 'rsa'])('a certificate for an %s key has the identity of that key', (type) => {
  const { path, key } = keygen(type)
  execFileSync('ssh-keygen', ['-q', '-s', keygen().path, '-I', 'host', '-h', `${path}.pub`])
  expect(keyLine(Buffer.from(readFileSync(`${path}-cert.pub`, 'utf8').split(' ')[1], 'base64'))).toBe(key)
})
