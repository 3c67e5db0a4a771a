import { existsSync, readFileSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { tracesOf } from '../../lab/leaks.js'
import { snapshot } from '../../support/cli.js'
import { cluster, nodeHas, onNode } from '../../support/cluster.js'
import { behindProxy, PASSWORD, passwordOf } from '../../support/proxied-cluster.js'

/** Keeps all that the node's shell reads and prints, as sudo's log would. */
function record(node): () => string {
  const log = join(node.root, '..', `${node.name}.log`)
  node.standIn('sh', `[ "$1" = -s ] || { real "$@"; exit; }\ntee -a ${log} | real "$@" | tee -a ${log}`)
  return () => readFileSync(log, 'utf8')
}

test('the CA key is sealed on its way to a node and back, and no other key stays there', async () => {
  const { certlet, node, join: bootstrap } = await cluster()
  const [key, recorded] = [certlet.read('pki/kubelet-ca.key'), record(node)]
  await bootstrap(node, '--role control-plane')
  expect(readFileSync(onNode(node, 'kubelet-ca.key'), 'utf8')).toBe(key)
  const before = snapshot(node.root)

  rmSync(join(certlet.dir, 'pki/kubelet-ca.key'))
  await certlet.ok(`pki import --from-node ${node.name}`)
  expect(certlet.read('pki/kubelet-ca.key')).toBe(key)
  expect(snapshot(node.root)).toEqual(before)
  expect(recorded()).toContain('sync_ca_files')
  expect(recorded()).not.toContain(key.split('\n')[1])

  const [, holder] = /^key_holder='(\d+)/m.exec(recorded())
  expect(existsSync(`/proc/${holder}/fd/0`)).toBe(false)
})

test('a connection that drops between the offer of a key and its use leaves nothing, and the next run succeeds', async () => {
  const { certlet, node } = await cluster(1, { joined: true })
  const [key, recorded, before] = [certlet.read('pki/kubelet-ca.key'), record(node), snapshot(node.root)]
  // The second attempt gets a new key, and is dropped at the same point.
  for (const nth of [3, 5]) node.dropAtCommand(nth, 'before')
  expect((await certlet.json(`node edit ${node.name} --role control-plane`)).error.code).toBe('connection-lost')
  expect(recorded()).toContain('key-holder')
  expect(snapshot(node.root)).toEqual(before)

  await certlet.ok('certs rotate --if-needed')
  expect(nodeHas(node, 'kubelet-ca.key')).toBe(true)
  expect(recorded()).not.toContain(key.split('\n')[1])
})

test('a key is not sent in the clear to a node whose openssl is broken', async () => {
  const { certlet, node } = await cluster(1, { joined: true })
  node.standIn('openssl', '[ "$1" != pkeyutl ] && real "$@"')
  expect((await certlet.json(`node edit ${node.name} --role control-plane`)).error.code).toBe('cannot-seal')
  expect(nodeHas(node, 'kubelet-ca.key')).toBe(false)
})

test("the proxy's password is sealed when it is checked, written and compared", async () => {
  const { certlet, node, set } = await behindProxy(1)
  await set()
  const recorded = record(node)
  await certlet.ok('proxy apply')
  await certlet.ok('proxy show')
  expect(passwordOf(node, 'kubelet')).toBe(PASSWORD)
  expect(tracesOf('hunter2').filter((trace) => recorded().includes(trace))).toEqual([])
})
