import { setImmediate as turn } from 'node:timers/promises'
import { expect, test } from 'vitest'
import { NotStarted } from '../../../src/core/rollout/node-task.js'
import { parseCheckHost } from '../../../src/features/proxy/cli/check-host.js'
import { CredentialsGuard } from '../../../src/features/proxy/credentials-guard.js'
import { CertletError } from '../../../src/lib/errors.js'

/** Lets nodes check at once. Each is "cut off" from the proxy or not, and the password is right or not. */
async function fleet(cutOff, { right, needed = true }) {
  const first = new CredentialsGuard()
  const seen = { logins: 0, busy: 0, together: 0 }
  const ask = async (isCutOff, withPassword) => {
    seen.together = Math.max(seen.together, ++seen.busy)
    await turn()
    seen.busy--
    if (isCutOff) throw new CertletError('proxy-unreachable', '', '')
    if (withPassword) seen.logins++
    if (!withPassword || !right) throw new CertletError('proxy-credentials', '', '')
  }
  const ends = await Promise.all(
    cutOff.map((is) =>
      first.check({ withCredentials: () => ask(is, true), anonymously: () => ask(is, false) }, needed).then(
        () => 'passed',
        (error) => (error instanceof NotStarted ? 'not-started' : error.code),
      ),
    ),
  )
  return { ...seen, ends }
}

test('a wrong password is tried once, even behind nodes that cannot reach the proxy', async () => {
  expect(await fleet([true, true, false, false, true, false], { right: false })).toMatchObject({
    logins: 1,
    ends: [
      'proxy-unreachable',
      'proxy-unreachable',
      'proxy-credentials',
      'not-started',
      'proxy-unreachable',
      'not-started',
    ],
  })
})

test('once the password is taken, the nodes that will change check side by side, and the others not at all', async () => {
  expect(await fleet(Array(9).fill(false), { right: true })).toMatchObject({ logins: 9, together: 8 })
  expect(await fleet(Array(9).fill(false), { right: true, needed: false })).toMatchObject({ logins: 1 })
})

test('nodes do not queue for a proxy that is silent', async () => {
  expect(await fleet(Array(9).fill(true), { right: true })).toMatchObject({ together: 8 })
})

test.each([
  [undefined, 'registry.k8s.io', 443],
  ['Registry.Example.com:5000', 'registry.example.com', 5000],
  ['[2001:db8::1]:80', '2001:db8::1', 80],
  ['2001:db8::1', '2001:db8::1', 443],
])('--check-host %s', (text, host, port) => {
  expect(parseCheckHost(text)).toEqual({ host, port })
})

test.each(['', 'https://a.example', 'a.example:0', 'a.example:70000', 'a b', '*.example', 'me:hunter2@a.example'])(
  '--check-host %j is refused',
  (text) => {
    expect(() => parseCheckHost(text)).toThrow(/^--check-host takes HOST or HOST:PORT(?!.*hunter2)/)
  },
)
