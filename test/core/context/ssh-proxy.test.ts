import { X509Certificate } from 'node:crypto'
import { once } from 'node:events'
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { createServer } from 'node:tls'
import { expect, onTestFinished, test, vi } from 'vitest'
import { openContext } from '../../../src/core/context/context.js'
import { fetchChainDirectly } from '../../../src/core/managers/direct-handshake.js'
import { fetchSignerNodeChain } from '../../../src/core/managers/signer-nodes.js'
import { status } from '../../../src/features/kubelet-certs/status/status.js'
import { waitForNode } from '../../../src/features/nodes/wait.js'
import { parseProxyChoice } from '../../../src/lib/transport/proxy.js'
import { scratch } from '../../support/cli.js'
import { cluster, setSettings } from '../../support/cluster.js'
import { opensslCertificate } from '../../support/openssl.js'
import { startProxy } from '../../support/proxy.js'

const credentials = { user: 'me', password: 'hunter2' }

async function behindProxy() {
  const scene = await cluster()
  const proxy = await startProxy({ credentials, hosts: { 'node-1.test': '127.0.0.1' } })
  onTestFinished(() => proxy.close())
  const { box, certlet, node } = scene
  const env = (variables) => {
    for (const [name, value] of Object.entries(variables)) vi.stubEnv(name, value)
  }
  env({ HOME: box.home, SSH_AUTH_SOCK: '' })
  onTestFinished(() => vi.unstubAllEnvs())
  const progress = { begin() {}, step() {}, finish() {}, warn() {} }
  const during = (choice, work, more) => {
    const sshProxy = choice && parseProxyChoice(choice, 'the proxy')
    return openContext({ dir: certlet.dir, timeoutMs: 60_000, dryRun: true, progress, sshProxy, ...more }, work)
  }
  const login = `--target node-1.test --port ${node.sshPort} --accept-new-host-key`
  return { ...scene, proxy, env, during, login, secret: proxy.url.replace('//', '//me:hunter2@') }
}

test('a node that only the proxy can find is bootstrapped, and proven through SSH by both clients', async () => {
  const { box, node, certlet, line, proxy, env, during, login, secret } = await behindProxy()
  const first = await certlet.ok(line(node, `${login} --wait --sentinel / --ssh-proxy ${secret}`), {
    HTTPS_PROXY: secret,
  })
  expect(first.nodes[0]).toMatchObject({ outcome: 'rotated', proof: 'tunnel' })
  expect(first.stderr.match(/with ps/g)).toHaveLength(1)
  expect(first.stderr).toContain(`proxy set --ssh-proxy ${proxy.url}`)
  expect(JSON.stringify(first) + certlet.read('certlet.yaml')).not.toContain('hunter2')
  expect((await node.served()).subjectAltName).toContain('DNS:node-1.test')
  expect(await during(undefined, async (run) => run.folder.state.get('node-1').address)).toBeUndefined()

  // From here on by the setting, with the password that `proxy set` names.
  setSettings(
    certlet,
    `{ sshProxy: "${proxy.url}", proxy: { httpsProxy: "${proxy.url}", credentials: { env: LOGIN } } }`,
  )
  writeFileSync(
    join(certlet.dir, 'certlet.yaml'),
    certlet.read('certlet.yaml').replace(/^( +)target:/m, '$1via: openssh\n$&'),
  )
  const bin = scratch()
  const ssh = `#!/bin/sh\nPATH='${process.env.PATH}' exec ssh -F '${box.home}/.ssh/config' "$@"\n`
  writeFileSync(join(bin, 'ssh'), ssh, { mode: 0o755 })
  env({ LOGIN: secret, PATH: `${bin}:${process.env.PATH}` })
  expect(await during(undefined, async (run) => run.folder.find('node-1').via)).toBe('openssh')
  expect((await during(undefined, (run) => status(run, { names: [] }))).nodes[0].status).toBe('ok')
  expect(new Set(proxy.seen)).toEqual(new Set([`node-1.test:${node.sshPort}`]))
  expect(await during('none', (run) => run.connections.isProxied(run.folder.find('node-1')))).toBe(false)

  // A signer's node is seen by its login; one without a login takes the flag for kubelets.
  const serial = (await node.served()).serialNumber
  const seen = (look, more) =>
    during(undefined, async (run) => (await look(run, run.folder.find('node-1')))[0].der, more)
  expect(new X509Certificate(await seen(fetchSignerNodeChain)).serialNumber).toBe(serial)
  expect(proxy.seen).not.toContain(`node-1.test:${node.kubeletPort}`)
  const kubeletProxy = parseProxyChoice(proxy.url, 'the proxy')
  expect(new X509Certificate(await seen(fetchChainDirectly, { kubeletProxy })).serialNumber).toBe(serial)
  const cert = opensslCertificate({ subject: '/CN=interceptor' })
  const interceptor = createServer({ cert: cert.pem, key: cert.key }).listen(0, '127.0.0.1')
  onTestFinished(() => void interceptor.close())
  await once(interceptor, 'listening')
  const intercepted = (run, spec) => fetchChainDirectly(run, { ...spec, kubeletPort: interceptor.address().port })
  await expect(seen(intercepted, { kubeletProxy })).rejects.toMatchObject({ code: 'proxy-intercepts' })

  const other = await startProxy({ credentials })
  onTestFinished(() => other.close())
  const [refused] = (await during(other.url, (run) => status(run, { names: [] }))).nodes
  expect(refused.detail).toContain('wants a user name and password')
})

test('node wait polls a node that the proxy cannot reach yet, but not a wrong password', async () => {
  const { node, proxy, during, secret } = await behindProxy()
  const options = {
    name: 'node-1',
    given: { target: 'node-1.test', port: node.sshPort },
    sentinel: '/',
    waitMs: 100_000,
  }
  const wait = (choice, more) => during(choice, (run) => waitForNode(run, options), more)
  await expect(wait(secret.replace('hunter2', 'wrong'))).rejects.toMatchObject({ code: 'proxy-credentials' })
  expect(proxy.seen).toHaveLength(1)

  await node.sshdDown()
  const progress = { step() {}, finish() {}, warn: vi.fn(() => node.sshdUp()) }
  await wait(secret, { progress, acceptNewHostKey: true })
  expect(progress.warn).toHaveBeenCalledExactlyOnceWith(expect.stringContaining('could not reach node-1.test'))
})
