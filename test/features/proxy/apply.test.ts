import { existsSync, mkdirSync, statSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { expect, test, vi } from 'vitest'
import { NodeStateStore } from '../../../src/core/folder/node-state.js'
import { nodeObject, startApiServer } from '../../support/api-server.js'
import { snapshot } from '../../support/cli.js'
import { outcomes, serial } from '../../support/cluster.js'
import { put } from '../../support/kubelet-files.js'
import { behindProxy, PASSWORD, passwordOf } from '../../support/proxied-cluster.js'

const VARIABLE = 'CERTLET_PROXY_CREDENTIALS'
const BOTH = ['containerd', 'kubelet']

const statesOf = ({ nodes }) => nodes.map(({ status }) => status)

test('a proxy is applied, shown, changed and removed, and its password is seen nowhere', async () => {
  const { certlet, nodes, proxy, credentials, edit, set } = await behindProxy(2)
  const said = []
  const run = async (line, status = 0, env = {}) => {
    const { exitCode, stdout, stderr } = await certlet.run(line, env)
    said.push(stdout, stderr)
    expect(exitCode, stdout + stderr.slice(-2000)).toBe(status)
    return line.endsWith('--json') ? JSON.parse(stdout) : stdout
  }
  await set()
  edit((text) => text.replace(/^nodes:\n/m, 'nodes:\n  - { name: enrolled, managedBy: agent }\n'))
  const disks = () => nodes.map(({ root }) => snapshot(join(root, 'etc')))
  const bare = disks()

  const wrong = await run('proxy apply --json', 1, { DEBUG: 'certlet', [VARIABLE]: 'ops:hunter2-is-wrong' })
  expect(outcomes(wrong).sort()).toEqual(['failed', 'not-started', 'skipped'])
  expect(wrong.stopped).toBe('credentials')
  expect(proxy.refused).toEqual(['registry.k8s.io:443'])
  expect(disks()).toEqual(bare)

  const mirror = `127.0.0.1:${nodes[0].kubeletPort}`
  expect((await run(`proxy apply --check-host ${mirror} --json`, 1, { DEBUG: 'certlet' })).nodes).toMatchObject([
    { outcome: 'changed', restarted: BOTH },
    { outcome: 'changed', restarted: BOTH },
    { outcome: 'skipped', restarted: [], detail: expect.stringContaining('does not log in') },
  ])
  expect(proxy.seen.at(-1)).toBe(mirror)
  expect(BOTH.map((unit) => passwordOf(nodes[1], unit))).toEqual([PASSWORD, PASSWORD])
  expect(await run('proxy show node-*')).toMatch(/node-1, node-2: ok\n {2}containerd +runs with http:\/\/\*\*\*@127/)
  expect(outcomes(await run('proxy apply node-2 --json'))).toEqual(['skipped'])
  expect(nodes.map(({ restarts }) => restarts)).toEqual([1, 1])

  // The nodes are as wanted, but the proxy has moved on.
  credentials.password = 'hunter2-the-next'
  await run('proxy apply node-2 --resume', 1)
  expect(proxy.refused).toHaveLength(2)
  const next = { [VARIABLE]: `ops:${credentials.password}` }
  expect(statesOf(await run('proxy show enrolled node-2 --json', 1, next))).toEqual(['skipped', 'drift'])
  // The journal has node-2 as finished.
  expect(outcomes(await run('proxy apply node-2 --resume --json', 0, next))).toEqual(['changed'])
  expect(passwordOf(nodes[1], 'containerd')).toBe(credentials.password)

  const files = snapshot(certlet.dir)
  const holders = (tree, path = '') =>
    typeof tree === 'string'
      ? tree.includes('hunter2')
        ? [path]
        : []
      : Object.entries(tree).flatMap(([name, item]) => holders(item, join(path, name)))
  expect(holders(files).map((path) => statSync(join(certlet.dir, path)).mode & 0o777)).toEqual([0o600])

  await run('proxy unset')
  expect(outcomes(await run('proxy apply node-2 --json'))).toEqual(['changed'])
  expect(nodes[1].environment('containerd').HTTPS_PROXY).toBeUndefined()
  expect(JSON.stringify(disks()[1])).not.toMatch(/proxy/i)
  expect(said.join('\n')).not.toMatch(new RegExp(`hunter2|${Buffer.from('ops:hunter2 ').toString('base64')}`))
})

test('without the credentials, apply reaches no node, and show and doctor compare the rest', async () => {
  const { certlet, node, proxy } = await behindProxy(1)
  const env = { LOGIN: `ops:${PASSWORD}` }
  await certlet.ok(`proxy set --https-proxy ${proxy.url} --credentials-env LOGIN`, env)
  expect(await certlet.json('proxy apply')).toMatchObject({ exitCode: 2, error: { code: 'no-proxy-credentials' } })
  expect((await certlet.ok('proxy show --settings-only')).settings.credentials).toEqual({ env: 'LOGIN' })
  expect(node.commands).toBe(0)

  const api = await startApiServer({
    nodes: [nodeObject('node-1', { InternalIP: '127.0.0.1' })].map((item) => ({
      ...item,
      status: { ...item.status, daemonEndpoints: { kubeletEndpoint: { Port: node.kubeletPort } } },
    })),
  })
  const doctor = async () => {
    const { findings, notes } = await certlet.json(`doctor --kubeconfig ${api.kubeconfig()}`)
    const about = (name) => name.startsWith('proxy')
    return [
      ...findings.map(({ code }) => code).filter(about),
      ...notes.filter(({ check }) => about(check)).map(({ status }) => status),
    ]
  }
  expect(await doctor()).toEqual(['proxy-drift', 'unchecked'])
  await certlet.ok('proxy apply', env)
  expect(await certlet.json('proxy show')).toMatchObject({
    exitCode: 1,
    credentialsCompared: false,
    nodes: [{ status: 'ok' }],
  })

  await certlet.ok('proxy unset')
  const foreign = join(node.root, 'etc/systemd/system/containerd.service.d/http-proxy.conf')
  mkdirSync(dirname(foreign), { recursive: true })
  writeFileSync(foreign, '[Service]\nEnvironment=HTTP_PROXY=http://other.test:3128\n')
  expect((await certlet.run('proxy show')).stdout).toMatch(/not certlet's: .*http-proxy\.conf/)
  expect(await doctor()).toEqual(['proxy-leftover'])
  await node.sshdDown()
  expect(await doctor()).toEqual(['unchecked'])
})

test('a new node gets its certificate and the proxy, or neither', async () => {
  const { certlet, nodes, line, set } = await behindProxy(2, { imported: false })
  const [first, second] = nodes
  expect(await certlet.json(line(first, '--with-proxy'))).toMatchObject({
    exitCode: 2,
    error: { code: 'no-proxy-set' },
  })
  await set()
  const disk = () => ['etc', 'var'].map((folder) => snapshot(join(first.root, folder)))
  const before = disk()
  const wrong = await certlet.json(line(first, '--with-proxy'), { [VARIABLE]: 'ops:wrong' })
  expect(wrong.nodes).toMatchObject([{ outcome: 'failed', error: { code: 'proxy-credentials' } }])
  expect((await certlet.ok(line(first, '--with-proxy --dry-run'))).nodes[0].plan.join()).toMatch(
    /certificate.*containerd/,
  )
  expect(disk()).toEqual(before)

  await first.stop()
  expect((await certlet.ok(line(first, '--with-proxy'))).nodes).toMatchObject([
    { outcome: 'installed', proxy: { outcome: 'changed', restarted: ['containerd'] } },
  ])
  await first.start()
  expect(passwordOf(first, 'kubelet')).toBe(PASSWORD)
  expect((await certlet.ok(line(first, '--with-proxy'))).nodes).toMatchObject([
    { outcome: 'skipped', proxy: { outcome: 'skipped' } },
  ])

  const staged = await certlet.ok(line(second, '--with-proxy --no-restart'))
  expect(staged.nodes).toMatchObject([{ outcome: 'installed', proxy: { outcome: 'installed', restarted: [] } }])
  expect(staged.stderr).toContain("the other nodes' NO_PROXY lacks node-2")
  expect([second.restarts, second.environment('containerd').HTTPS_PROXY]).toEqual([0, undefined])

  const memory = () => new NodeStateStore(certlet.dir).get('node-2')
  expect(memory().awaitingRestart).toBe(staged.nodes[0].serial)
  await certlet.ok('proxy apply node-2')
  expect([await serial(second), memory().awaitingRestart]).toEqual([staged.nodes[0].serial, undefined])

  await certlet.ok('node remove node-2 --restore')
  expect(second.environment('containerd').HTTPS_PROXY).toBeUndefined()
  expect(JSON.stringify(snapshot(join(second.root, 'etc')))).not.toContain('hunter2')
})

test('a kubelet that does not come back with the proxy goes back, and so does its runtime', async () => {
  const { certlet, node, set } = await behindProxy(1)
  await set()
  const disk = () => ['etc', 'var'].map((folder) => snapshot(join(node.root, folder)))
  node.atStart((pair) => (node.environment('kubelet').HTTPS_PROXY ? undefined : pair))
  expect(await certlet.json('proxy apply --timeout 3s')).toMatchObject({
    exitCode: 1,
    nodes: [{ outcome: 'rolled-back' }],
  })
  expect([node.environment('containerd').HTTPS_PROXY, await serial(node)]).toEqual([undefined, expect.any(String)])
  expect(JSON.stringify(disk())).not.toMatch(/certlet|hunter2/)
})

test('a killed run resumes without restarting the node that was in flight', async () => {
  const { certlet, node, set } = await behindProxy(1)
  await set()
  const [held, released] = ['held', 'released'].map((name) => join(node.root, name))
  node.standIn(
    'systemctl',
    `[ "$1" != restart ] || { : >${held}; until [ -e ${released} ]; do sleep 0.05; done; }\nreal "$@"`,
  )
  const running = certlet.start('proxy apply')
  await vi.waitUntil(() => existsSync(held), 60_000)
  running.kill('SIGKILL')
  await running
  writeFileSync(released, '')
  expect(outcomes(await certlet.ok('proxy apply --resume'))).toEqual(['changed'])
  expect([node.restarts, passwordOf(node, 'kubelet')]).toEqual([1, PASSWORD])
})

test("a proxy for plain HTTP is never asked for a cloud's link-local service", async () => {
  const { certlet, proxy } = await behindProxy(1)
  await certlet.ok(`proxy set --http-proxy ${proxy.url}`)
  expect((await certlet.ok('proxy show --settings-only')).settings.noProxy).toContain('169.254.169.254')
})

test('a joined node whose kubelet is stopped gets the files, and is no success', async () => {
  const { certlet, node, set } = await behindProxy(1)
  await set()
  put(node, 'etc/kubernetes/kubelet.conf', 'kind: Config\n')
  await node.stop()
  expect(await certlet.json('proxy apply')).toMatchObject({ exitCode: 1, nodes: [{ error: { code: 'kubelet-down' } }] })
  expect(passwordOf(node, 'containerd')).toBe(PASSWORD)
})
