import { copyFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { nodeObject, startApiServer } from '../support/api-server.js'
import { initialised } from '../support/cli.js'
import { behindProxy, PASSWORD, passwordOf } from '../support/proxied-cluster.js'
import { startProxy } from '../support/proxy.js'
import { describePage } from './page.js'

describePage('docs/proxies.md', (open) => {
  test('gives the nodes a proxy, and takes it away', async () => {
    const { certlet, node, proxy } = await behindProxy(1)
    const api = await startApiServer({ nodes: [nodeObject(node.name, { InternalIP: '127.0.0.1' })] })
    copyFileSync(api.kubeconfig(), join(certlet.dir, 'admin.conf'))
    writeFileSync(join(certlet.env.HOME, 'password.txt'), `${PASSWORD}\n`)
    const direct = '.example.com,192.0.2.0/24'
    const page = open(certlet, { 'http://proxy.example.com:3128': proxy.url, [direct]: direct })

    await page.runBlock('certlet proxy set')
    expect(passwordOf(node, 'containerd')).toBe(PASSWORD)
    expect(node.environment('containerd').NO_PROXY).toContain('192.0.2.0/24')

    await page.runBlock('certlet proxy unset')
    expect(node.environment('containerd').HTTPS_PROXY).toBeUndefined()
  })

  test('reaches the API through a proxy', async () => {
    const api = await startApiServer({ nodes: [nodeObject('worker-1', { InternalIP: '127.0.0.1' })] })
    const credentials = { user: 'ops', password: 'PASSWORD' }
    const proxy = await startProxy({ credentials, hosts: { 'api.example.com': '127.0.0.1' } })
    onTestFinished(() => proxy.close())
    const server = api.url.replace('127.0.0.1', 'api.example.com')
    const certlet = await initialised({ env: { KUBECONFIG: api.kubeconfig({ cluster: { server } }) } })
    const direct = '.corp.example.com'
    const page = open(certlet, { 'proxy.example.com:3128': new URL(proxy.url).host, [direct]: direct })

    await page.runBlock('export HTTPS_PROXY')
    expect(proxy.seen).toContain(new URL(server).host)
    expect(certlet.read('certlet.yaml')).toContain('name: worker-1')
  })
})
