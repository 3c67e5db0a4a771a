import { expect, onTestFinished, test } from 'vitest'
import { parseProxy } from '../../../src/lib/net/proxy.js'
import { ProxyClient } from '../../../src/lib/net/proxy-client.js'
import { createConnector } from '../../../src/lib/transport/connector.js'
import { startProxy } from '../../support/proxy.js'

test("SSH does not try a proxy's password that an HTTP client has had refused", async () => {
  const started = await startProxy({ credentials: { user: 'me', password: 'right' } })
  const connector = createConnector({ timeoutMs: 60_000 })
  onTestFinished(() => Promise.all([started.close(), connector.close()]))
  const proxy = parseProxy(started.url.replace('//', '//me:wrong@'), 'the proxy')
  const refused = { code: 'proxy-credentials' }
  await expect(new ProxyClient(proxy).tunnel('api.test', 6443, 60_000)).rejects.toMatchObject(refused)
  await expect(connector.proxies.dial(proxy, 'node.test', 22, 60_000)).rejects.toMatchObject(refused)
  expect(started.refused).toEqual(['api.test:6443'])
})
