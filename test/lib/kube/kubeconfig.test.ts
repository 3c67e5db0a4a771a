import { mkdirSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { inspect } from 'node:util'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { parse } from 'yaml'
import { InputError } from '../../../src/lib/errors.js'
import { loadKubeconfig } from '../../../src/lib/kube/kubeconfig.js'
import { base64, clusterPki, kubeconfigText } from '../../support/api-server.js'
import { scratch } from '../../support/cli.js'
import { failureOf } from './support.js'

const SECRET = 'hunter2'
const server = 'https://192.0.2.10:6443'
const plain = kubeconfigText({ server }, { token: SECRET })

function save(content, path = join(scratch(), 'config')) {
  mkdirSync(dirname(path), { recursive: true })
  writeFileSync(path, content)
  return path
}
const load = (content, context) => loadKubeconfig({ kubeconfig: save(content), context }, {})

test('the flag comes before KUBECONFIG, and that before ~/.kube/config', async () => {
  const HOME = scratch()
  const named = (name, path) => save(kubeconfigText({ server }, {}, name), path)
  named('home', join(HOME, '.kube/config'))
  const env = { HOME, KUBECONFIG: named('variable') }
  expect((await loadKubeconfig({ kubeconfig: named('flag') }, env)).context).toBe('flag')
  expect((await loadKubeconfig({}, env)).context).toBe('variable')
  expect((await loadKubeconfig({}, { HOME, KUBECONFIG: '' })).context).toBe('home')
  await expect(loadKubeconfig({}, { HOME, KUBECONFIG: join(HOME, 'no') })).rejects.toThrow(/no file that KUBECONFIG/)
  await expect(loadKubeconfig({ kubeconfig: join(HOME, 'no') }, env)).rejects.toThrow(/no such file/)
})

test('of a list of files, the first to have a name gives its whole entry, with paths from its own folder', async () => {
  const { ca, client } = clusterPki()
  const first = save('users: [{name: test, user: {client-certificate: me.crt, client-key: keys/me.key}}]\nclusters:')
  save(client.pem, join(dirname(first), 'me.crt'))
  save(client.key, join(dirname(first), 'keys/me.key'))
  const second = save(kubeconfigText({ server, 'certificate-authority': 'ca.crt' }, { token: SECRET }))
  save(ca.pem, join(dirname(second), 'ca.crt'))
  const third = save(kubeconfigText({ server: '[2001:DB8:0::1]:6443' }, {}, 'other'))
  const env = { KUBECONFIG: ['', join(scratch(), 'missing'), save(''), first, second, third].join(':') }

  expect(await loadKubeconfig({}, env)).toMatchObject({
    host: '192.0.2.10',
    token: undefined,
    tls: { ca: ca.pem, cert: client.pem, key: client.key },
  })
  expect((await loadKubeconfig({ context: 'other' }, env)).host).toBe('2001:db8::1')
  expect((await failureOf(loadKubeconfig({ context: 'typo' }, env))).hint).toContain('--context: test, other')
})

test.each([
  ['a BOM and CRLF', `\uFEFF${plain.replaceAll('\n', '\r\n')}`],
  ['UTF-16', Buffer.from(`\uFEFF${plain}`, 'utf16le')],
  ['JSON with tabs', JSON.stringify(parse(plain), null, '\t')],
  ['document markers', `---\n${plain}---\n`],
])('a file with %s reads like a clean one', async (_, content) => {
  expect(await load(content)).toEqual(await load(plain))
})

test('no credential is sent over plain HTTP', async () => {
  const config = await load(kubeconfigText({ server: 'http://127.0.0.1:8001' }, { token: SECRET }))
  expect(config.server.port).toBe('8001')
  expect(inspect(config)).not.toContain(SECRET)
})

const withUser = (user) => kubeconfigText({ server }, user)
const withCluster = (cluster) => kubeconfigText({ server, ...cluster }, {})
const pem = base64('-----BEGIN CERTIFICATE-----')

test.each([
  [/auth-provider is not supported/, withUser({ 'auth-provider': { name: 'oidc', config: { 'id-token': SECRET } } })],
  [/server is not a URL/, withCluster({ server: `ftp://me:${SECRET}@192.0.2.1` })],
  [/both a certificate auth/, withCluster({ 'certificate-authority-data': pem, 'insecure-skip-tls-verify': true })],
  [/both client-key and client-key-data/, withUser({ 'client-key': 'key', 'client-key-data': SECRET })],
  [/client-key-data is not PEM/, withUser({ 'client-key-data': SECRET })],
  [/cannot read the client-key of/, withUser({ 'client-key': SECRET })],
  [/no client-key/, withUser({ 'client-certificate-data': pem })],
  [/token must be of type string/, withUser({ token: [SECRET] })],
  [/need "as"/, withUser({ 'as-groups': ['admins'] })],
  [/exec: apiVersion has a value/, withUser({ exec: { apiVersion: 'v1alpha1', command: 'x', args: [SECRET] } })],
  [/line 2: bad YAML/, `users:\n- user: {token: "${SECRET}\\q"}`],
  [/line 1: bad YAML/, `token: |${SECRET}\n`],
  [/bad YAML \(an alias/, `token: *${SECRET}`],
  [/does not have the structure of a kubeconfig/, SECRET],
  [/two users are named "a"/, 'users: [{name: a}, {name: a}]'],
  [/no current-context/, ''],
  [/larger than 16 MiB/, Buffer.alloc(16 * 1024 * 1024 + 1, '#')],
])('refuses with %s, and repeats no secret', async (cause, content) => {
  const error = await failureOf(load(content))
  expect(error).toBeInstanceOf(InputError)
  expect(error.message).toMatch(cause)
  expect(inspect(error)).not.toContain(SECRET)
})

test("a file's contents in place of its name are not repeated", async () => {
  const error = await failureOf(loadKubeconfig({ kubeconfig: plain }))
  expect(error.message).toMatch(/contents, not its name/)
  expect(inspect(error)).not.toContain(SECRET)
})

test('a damaged file is read or refused, and its token is never shown', async () => {
  const path = save('')
  const junk = fc.string({ unit: fc.constantFrom(...'"\'\\*&!|>{}[]:-#%@ \t\n'), maxLength: 3 })
  const damage = fc.asyncProperty(fc.nat(plain.length), fc.nat(3), junk, async (at, cut, text) => {
    const kubeconfig = save(plain.slice(0, at) + text + plain.slice(at + cut), path)
    const error = await loadKubeconfig({ kubeconfig }).then(
      () => undefined,
      (thrown) => thrown,
    )
    return error === undefined || (error instanceof InputError && !inspect(error).includes(SECRET))
  })
  await fc.assert(damage, { seed: 3, numRuns: 300 })
})
