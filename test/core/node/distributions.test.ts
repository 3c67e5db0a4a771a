import { mkdirSync, symlinkSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { inspect, put, runProcess } from '../../support/kubelet-files.js'
import { startSandbox } from '../../support/sandbox.js'

const unit = (name, pid) => (node) => put(node, `run/${name}.pid`, `${pid}\n`)

function inContainer(node) {
  runProcess(node, 'k3s-server')
  mkdirSync(join(node.root, 'proc/77/ns'))
  symlinkSync('/dev/null', join(node.root, 'proc/77/ns/net'))
}

function stoppedAlone(node) {
  unit('k3s', 0)(node)
  node.standIn('systemctl', 'case $* in *kubelet*LoadState) echo LoadState=not-found ;; *) real "$@" ;; esac')
}

test.each([
  ['a k3s process', 'k3s', (node) => runProcess(node, 'k3s-agent')],
  ['an RKE2 process', 'RKE2', (node) => runProcess(node, 'rke2')],
  ['a MicroK8s process', 'MicroK8s', (node) => runProcess(node, 'kubelite')],
  ['a running k0s unit', 'k0s', unit('k0sworker', 77)],
  ['a stopped k3s unit and no kubelet unit', 'k3s', stoppedAlone],
  ['a stopped RKE2 unit beside a kubelet unit', undefined, unit('rke2-agent', 0)],
  [
    'a leftover folder',
    undefined,
    (node) => mkdirSync(join(node.root, 'var/lib/rancher/rke2/agent'), { recursive: true }),
  ],
  ['k3s in a container', undefined, inContainer],
])('with %s, the distribution is %s', async (_, distribution, arrange) => {
  const box = await startSandbox()
  onTestFinished(() => box.close())
  const [node] = box.nodes
  await node.stop()
  arrange(node)
  expect(inspect(node).kubelet.distribution).toBe(distribution)
})
