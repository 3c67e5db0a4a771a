import { spawnSync } from 'node:child_process'
import { gzipSync } from 'node:zlib'
import { expect, test } from 'vitest'
import { parseAllDocuments } from 'yaml'
import { HOUR, MINUTE } from '../../../../src/lib/duration.js'
import { readTemplate } from '../../../../src/lib/templates.js'
import { OUTPUT_LIMIT } from '../../../../src/lib/transport/command.js'
import { PART_BYTES } from '../../../../src/lib/transport/pod/agent.js'
import { isAbandoned, thisHolder } from '../../../../src/lib/transport/pod/clean-up.js'
import { kubeadmSandboxImage, repositoryToPull, sandboxImageAmong } from '../../../../src/lib/transport/pod/image.js'
import { channelObjects, nodePod, programFolders, serviceAccount } from '../../../../src/lib/transport/pod/objects.js'
import { ReplyParts } from '../../../../src/lib/transport/pod/replies.js'
import { POD_CLUSTER_RULES, POD_NAMESPACE_RULES } from '../../../../src/lib/transport/pod/rights.js'

const ID = { namespace: 'kube-system', name: 'c' }
const nodeWith = (status) => ({ metadata: { name: 'n1' }, status })

test.each([
  [['registry.k8s.io/pause:3.9', 'mirror.example/k8s/pause:3.8'], 'mirror.example/k8s/pause:3.8'],
  [['app.example/web:1', 'k8s.gcr.io/pause:3.6'], 'k8s.gcr.io/pause:3.6'],
  [['docker.io/team/pause:3.9', 'evil.example/registry.k8s.io/pause:3.9'], undefined],
  [['registry.k8s.io/pause:1@sha256:00', 'registry.k8s.io/pause-x:1', 'mirror.example/k8s/app/pause:1'], undefined],
])('the sandbox image among %j is %s', (images, chosen) => {
  expect(sandboxImageAmong(images, 'mirror.example/k8s')).toBe(chosen)
})

test.each([
  ['v1.24.17', '3.7'],
  ['v1.30.2', '3.9'],
  ['v1.34.3', '3.10.1'],
])("a %s node that lists none gets kubeadm's, %s", (kubeletVersion, tag) => {
  expect(kubeadmSandboxImage(nodeWith({ nodeInfo: { kubeletVersion } }), 'r')).toBe(`r/pause:${tag}`)
})

test.each([
  ['amd64', 'Ubuntu 24.04', true],
  ['arm64', 'Ubuntu 24.04', false],
  ['arm64', 'Rocky Linux 8.10', true],
  ['amd64', 'Alpine Linux v3.20', false],
])('on %s, %s needs /lib64: %s', (architecture, osImage, needed) => {
  expect(programFolders(nodeWith({ nodeInfo: { architecture, osImage } })).includes('lib64')).toBe(needed)
})

test.each([
  ['True', 'system-node-critical'],
  ['False', undefined],
])('with DiskPressure %s the priority is %s', (status, priority) => {
  const node = nodeWith({ conditions: [{ type: 'DiskPressure', status }] })
  expect(nodePod(ID, node, 'image', 'uid').spec.priorityClassName).toBe(priority)
})

test("a pod's Role names only its own objects, with rights that its creator has", () => {
  for (const { resources, resourceNames, verbs } of channelObjects(ID, 'uid').role.rules) {
    expect(resourceNames).toEqual([expect.stringMatching(/^c(-in|-out)?$/)])
    const held = POD_NAMESPACE_RULES.find((rule) => rule.resources.includes(resources[0]))
    expect(held.verbs).toEqual(expect.arrayContaining(verbs))
  }
})

test.each([
  ['mirror.example.com/k8s', 'mirror.example.com/k8s'],
  ['hub', 'hub'],
  ['mirror.example.com/k', 'registry.k8s.io'],
  ['other.example.com', 'registry.k8s.io'],
])("with kubeadm's repository %s, a node may pull from %s", (repository, expected) => {
  const images = ['mirror.example.com/k8s/kube-apiserver:v1.34.0', 'docker.io/hub/etcd:3.6.4-0']
  expect(repositoryToPull(images, repository)).toBe(expected)
})

const endedHere = () => thisHolder().replace(/\d+$/, spawnSync('true').pid)

test.each([
  ['a process that has ended here', endedHere, 0, true, true],
  ['a process that runs here', thisHolder, HOUR, true, false],
  ['another machine, while the pod starts', () => 'other/1', MINUTE, false, false],
  ['another machine, while the pod runs', () => 'other/1', HOUR, true, false],
  ['another machine, after the pod has ended', () => 'other/1', HOUR, false, true],
  ["another machine, after the pod's deadline", () => 'other/1', 7 * HOUR, true, true],
  ['nobody', () => undefined, 7 * HOUR, false, false],
])('a connection of %s', (_, holder, age, podRuns, abandoned) => {
  const account = serviceAccount(ID, holder())
  account.metadata.creationTimestamp = new Date(0).toISOString()
  expect(isAbandoned(account, podRuns, age)).toBe(abandoned)
})

const zipped = (text) => ({ 'out-1.0': gzipSync(text).toString('base64') })
const fullPart = Buffer.alloc(PART_BYTES).toString('base64')

test.each([
  ['is no gzip', () => ({ 'out-1.0': 'AAAA' }), /cannot be read/],
  ['has no exit status', () => zipped('half'), /cannot be read/],
  ['unpacks to too much', () => zipped(Buffer.alloc(2 * OUTPUT_LIMIT)), /more than 4 MiB/],
  ['never ends', () => new Proxy({}, { get: () => fullPart }), /more than 4 MiB/],
])('a reply that %s is refused', (_, data, message) => {
  expect(() => new ReplyParts('c', 1).take(data())).toThrow(message)
})

test('the sample roles grant the rights that --via pod asks for', () => {
  const [cluster, namespace] = parseAllDocuments(readTemplate('rbac/via-pod.yaml')).map((role) => role.toJS().rules)
  expect(cluster).toEqual(POD_CLUSTER_RULES)
  expect(namespace).toEqual(expect.arrayContaining(POD_NAMESPACE_RULES))
})
