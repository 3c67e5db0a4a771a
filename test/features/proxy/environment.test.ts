import { execFileSync } from 'node:child_process'
import { join } from 'node:path'
import fc from 'fast-check'
import { expect, test, vi } from 'vitest'
import { openContext } from '../../../src/core/context/context.js'
import { inspectProxy } from '../../../src/features/proxy/node/facts.js'
import { planProxyChange } from '../../../src/features/proxy/node/plan.js'
import { seeded } from '../../support/arbitraries.js'
import { put } from '../../support/kubelet-files.js'
import { behindProxy } from '../../support/proxied-cluster.js'

test("any password reaches the units' environment file as it was typed", async () => {
  const { certlet, node, set, credentials } = await behindProxy(1, { runtime: false })
  await node.stop()
  await set()
  const file = join(node.root, 'etc/certlet/proxy.env')
  const passwords = fc.string({ unit: fc.constantFrom(...'\'"`$\\ @:%#/é*a'), minLength: 8 })
  const property = fc.asyncProperty(passwords, async (password) => {
    credentials.password = `${password}.`
    await certlet.ok('proxy apply', { CERTLET_PROXY_CREDENTIALS: `ops:${credentials.password}` })
    // systemd reads single quotes as a shell does, unless they hold a backslash.
    const text = execFileSync('sh', ['-c', `! grep -F '\\' "$0" && . "$0" && echo "$https_proxy"`, file]).toString()
    expect(decodeURIComponent(new URL(text).password)).toBe(credentials.password)
  })
  await fc.assert(property, seeded(4))
})

test("a login in a unit's variables is never shown, however it is written", async () => {
  const { certlet, node } = await behindProxy(1)
  const variables = {
    HTTPS_PROXY: 'http://ann:SEKRET@SEKRET@host:1',
    http_proxy: 'ann:SEKRET://SEKRET@host',
    https_proxy: 'http://ann:x=SEKRET \\SEKRET@host',
    NO_PROXY: 'a,b',
  }
  put(
    node,
    'etc/theirs',
    Object.entries(variables)
      .map(([name, value]) => `${name}=${value}\n`)
      .join(''),
  )
  put(node, 'etc/systemd/system/containerd.service.d/theirs.conf', '[Service]\nEnvironmentFile=/etc/theirs\n')
  node.addRuntime('containerd')
  const shown = await certlet.ok('proxy show')
  expect(shown.nodes[0].units[0]).toMatchObject({
    httpsProxy: 'http://***@host:1',
    httpProxy: '***@host',
    noProxy: 'a,b',
  })
  expect(JSON.stringify(shown)).not.toContain('SEKRET')
})

test('a value that would break a unit, or add a variable to it, is refused before any change', async () => {
  const { certlet, box } = await behindProxy(1)
  vi.stubEnv('HOME', box.home)
  const options = { dir: certlet.dir, dryRun: true, timeoutMs: 60_000, progress: { warn() {}, step() {} } }
  await openContext(options, ({ connections, folder }) =>
    connections.use(folder.nodes[0], async (node) => {
      const facts = await inspectProxy(node)
      for (const [entry, message] of [
        ["it's", `NO_PROXY cannot hold "'"`],
        ['a\nLD_PRELOAD=b', 'NO_PROXY cannot hold "\\x0a"'],
        ['a'.repeat(128 * 1024), 'NO_PROXY cannot be longer than 120 KiB'],
      ]) {
        const desired = { httpsProxy: 'http://proxy.example:3128', noProxy: [entry] }
        await expect(planProxyChange(node, facts, desired, { force: true })).rejects.toThrow(message)
      }
    }),
  )
})
