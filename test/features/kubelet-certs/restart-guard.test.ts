import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { snapshot } from '../../support/cli.js'
import { cluster, outcomes } from '../../support/cluster.js'
import {
  clientPair,
  embedding,
  KUBEADM_FLAGS,
  KUBECONFIG,
  kubeconfigOf,
  naming,
  put,
} from '../../support/kubelet-files.js'
import { startProxy } from '../../support/proxy.js'
import { scene } from '../enrollment/agent/scene.js'

async function logInWith(node, user) {
  await node.setArguments(KUBEADM_FLAGS)
  put(node, KUBECONFIG, JSON.stringify(kubeconfigOf(user)))
}

const stateOf = (node) => [snapshot(node.pkiDir), snapshot(join(node.root, 'etc')), node.restarts]
const refused = (code) => ({ code, message: expect.stringContaining(KUBECONFIG) })

test('no command restarts a kubelet whose login has expired, even when forced', async () => {
  const { node, certlet, line } = await cluster(1, { joined: true })
  await certlet.ok('certs rotate')
  const proxy = await startProxy()
  onTestFinished(() => proxy.close())
  await logInWith(node, embedding(clientPair(-1)))
  const before = stateOf(node)
  const expectRefusal = async (command) => {
    for (const flag of ['--dry-run', '--force']) {
      const { exitCode, nodes } = await certlet.json(`${command} ${flag}`)
      expect([command, exitCode, nodes?.[0].error]).toMatchObject([command, 1, refused('kubelet-login-expired')])
    }
  }
  await expectRefusal('certs rotate')
  await expectRefusal(line(node, '--extra-sans new.example.com'))
  await expectRefusal('certs rollback node-1')
  await expectRefusal('node remove node-1 --restore')
  await expectRefusal('node edit node-1 --managed-by signer')
  expect(await certlet.run('pki rotate --dry-run')).toMatchObject({
    exitCode: 1,
    stdout: expect.stringContaining('node-1 would be refused: the kubelet would not come back from a restart'),
  })
  await certlet.ok(`proxy set --https-proxy ${proxy.url}`)
  await expectRefusal('proxy apply')
  expect(stateOf(node)).toEqual(before)
  expect(outcomes(await certlet.ok('certs rotate --no-restart'))).toEqual(['installed'])
})

test('nor does the agent, which keeps its token', async () => {
  const { node, enroll } = await scene()
  await logInWith(node, embedding(clientPair(-1)))
  for (const flags of [['--dry-run'], []])
    expect((await enroll(...flags)).error).toMatchObject(refused('kubelet-login-expired'))
  expect(node.restarts).toBe(0)
  writeFileSync(join(node.root, KUBECONFIG), JSON.stringify(kubeconfigOf(embedding(clientPair(30)))))
  expect((await enroll()).outcome).toBe('rotated')
})

test('a pair that the kubelet logs in with is not replaced, even without a restart', async () => {
  const { node, certlet, line } = await cluster()
  await logInWith(node, naming('/var/lib/kubelet/pki/kubelet.crt', '/var/lib/kubelet/pki/kubelet.key'))
  const before = stateOf(node)
  for (const flag of ['--dry-run', '--no-restart'])
    expect((await certlet.json(line(node, flag))).nodes[0].error).toMatchObject(refused('pair-is-login'))
  expect(stateOf(node)).toEqual(before)
})
