import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { snapshot } from '../../support/cli.js'
import { outcomes } from '../../support/cluster.js'
import {
  clientPair,
  embedding,
  KUBEADM_FLAGS,
  KUBECONFIG,
  kubeconfigOf,
  put,
  runProcess,
} from '../../support/kubelet-files.js'
import { behindProxy, PASSWORD } from '../../support/proxied-cluster.js'
import { startProxy } from '../../support/proxy.js'

const codeOf = ({ exitCode, nodes }) => [exitCode, nodes[0].error?.code]

test('a proxy that forbids the registry, or cannot reach it, is refused', async () => {
  const { certlet, node, set, credentials } = await behindProxy(1, { forbidden: ['forbidden.test'] })
  await set()
  const before = snapshot(join(node.root, 'etc'))
  expect(codeOf(await certlet.json('proxy apply --check-host forbidden.test'))).toEqual([1, 'proxy-refused'])
  expect(codeOf(await certlet.json('proxy apply --check-host gone.test --dry-run'))).toEqual([1, 'proxy-upstream'])
  const plain = await startProxy({ credentials, forbidden: ['registry.k8s.io'] })
  onTestFinished(() => plain.close())
  await certlet.ok(`proxy set --http-proxy ${plain.url}`)
  expect(codeOf(await certlet.json('proxy apply'))).toEqual([1, 'proxy-refused'])
  expect(plain.seen).toEqual(['registry.k8s.io:80'])
  expect([node.restarts, snapshot(join(node.root, 'etc'))]).toEqual([0, before])
  expect((await certlet.ok('proxy apply --force')).nodes).toMatchObject([
    { outcome: 'changed', warnings: [expect.stringContaining('answered 403')] },
  ])
})

test('systemd reloads on a node with a GPU only by force, and not for a new password, a revert or a removal', async () => {
  const { certlet, node, set, credentials } = await behindProxy(1)
  await set()
  put(node, 'dev/nvidiactl', '')
  expect(codeOf(await certlet.json('proxy apply'))).toEqual([1, 'reload-detaches-gpus'])
  expect(node.restarts).toBe(0)
  await certlet.ok('proxy apply --force')

  node.standIn(
    'systemctl',
    `[ "$1" != daemon-reload ] || : >${node.root}/dev/reloaded
    real "$@" || exit
    [ "$*" != 'restart kubelet' ] || ! grep -qs -e -next ${node.root}/etc/certlet/proxy.env`,
  )
  credentials.password = `${PASSWORD}-next`
  await certlet.ok('proxy set --password-stdin', {}, { input: credentials.password })
  expect((await certlet.json('proxy apply')).nodes).toMatchObject([
    { outcome: 'rolled-back', restarted: ['containerd', 'kubelet'] },
  ])
  await certlet.ok('proxy unset')
  expect(outcomes(await certlet.ok('proxy apply'))).toEqual(['changed'])
  expect(Object.keys(snapshot(join(node.root, 'dev')))).not.toContain('reloaded')
})

test("someone else's proxy is found where systemd finds it, and nowhere else", async () => {
  const { certlet, node } = await behindProxy(1)
  const dropIn = (name, line) => put(node, `etc/systemd/system/kubelet.service.d/${name}.conf`, `[Service]\r${line}\r`)
  for (const name of ['with space', 'quoted', 'specifier']) put(node, `etc/${name}`, 'A=b\rHTTPS_PROXY=old:80\r')
  dropIn('1', 'Environment=HTTPS_PROXY=old:80')
  dropIn('2', 'EnvironmentFile=-/etc/with space')
  dropIn('3', 'EnvironmentFile="/etc/quoted"')
  dropIn('4', 'EnvironmentFile=%E/specifier')
  expect((await certlet.ok('proxy show')).nodes[0].units.at(-1).foreign).toEqual([
    '/etc/systemd/system/kubelet.service.d/1.conf',
    '/etc/with space',
    '/etc/specifier',
  ])
})

test('an enrolled node, whose proxy can be neither set nor seen, is no success', async () => {
  const { certlet, edit, set } = await behindProxy(1, { imported: false })
  edit((text) => text.replace(/^nodes:.*\n/m, 'nodes:\n  - { name: enrolled, managedBy: agent }\n'))
  expect(codeOf(await certlet.json('proxy show'))).toEqual([0, undefined])
  await set()
  for (const line of ['proxy apply', 'proxy apply --dry-run', 'proxy show'])
    expect(codeOf(await certlet.json(line))).toEqual([1, 'not-managed'])
})

test("a distribution's node is refused even by force, and is drift", async () => {
  const { certlet, node, set } = await behindProxy(1)
  await set()
  await node.stop()
  runProcess(node, 'k3s-server')
  expect(codeOf(await certlet.json('proxy apply --force'))).toEqual([1, 'managed-by-distribution'])
  expect((await certlet.json('proxy show')).nodes[0].drift[0].reason).toContain('k3s')
})

test('a kubelet whose own login has expired is not restarted, even by force', async () => {
  const { certlet, node, set } = await behindProxy(1)
  await set()
  put(node, KUBECONFIG, JSON.stringify(kubeconfigOf(embedding(clientPair(-1)))))
  await node.setArguments(KUBEADM_FLAGS)
  const { restarts } = node
  const { nodes } = await certlet.json('proxy apply --force')
  expect([nodes[0].error?.message, node.restarts]).toEqual([expect.stringContaining(KUBECONFIG), restarts])
})
