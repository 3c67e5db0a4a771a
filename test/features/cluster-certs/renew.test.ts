// cluster renew as its user sees it, on a sandbox cluster.
import { copyFileSync, mkdirSync, readdirSync, readFileSync, rmSync } from 'node:fs'
import { describe, expect, test } from 'vitest'
import { outcomes } from '../../support/cluster.js'
import { kubeadmCluster } from '../../support/kubeadm.js'
import { daysLeft, errorsIn, filesOf, renewedIn, startsOf } from './renew-checks.js'

const PKI = '/etc/kubernetes/pki'
const CLIENT_AUTH = '1.3.6.1.5.5.7.3.2'

const leavesOf = (node) => Object.fromEntries(node.member.leafNames.map((name) => [name, node.leaf(name)]))
const contentsOf = ({ subject, issuer, subjectAltName, keyUsage }) => ({ subject, issuer, subjectAltName, keyUsage })

/** All that the node sends to certlet from now on. */
function recordReplies(node) {
  const replies = { text: '' }
  node.sshd.on('command', (_command, channel) => {
    const write = channel.write.bind(channel)
    channel.write = (data) => {
      replies.text += data
      return write(data)
    }
  })
  return replies
}

test('renews a control plane with no folder, and restarts only the scheduler and the controller manager', async () => {
  const { box, cp, worker, certlet, named } = await kubeadmCluster({ workers: 1 })
  await cp.reissue('apiserver', { sans: ['api.example.com', '127.0.0.1', '2001:db8::1'] })
  mkdirSync(`${box.home}/.kube`)
  copyFileSync(cp.path('/etc/kubernetes/admin.conf'), `${box.home}/.kube/config`)
  const { 'kubelet.conf': login, ...before } = leavesOf(cp)
  const [workerFiles, replies] = [filesOf(worker), recordReplies(cp)]

  const report = await certlet.ok(`cluster renew ${named}`)

  expect(outcomes(report)).toEqual(['renewed', 'skipped'])
  expect(renewedIn(report)).toEqual([Object.keys(before).sort(), []])
  for (const [name, old] of Object.entries(before)) {
    const now = cp.leaf(name)
    expect([contentsOf(now), daysLeft(now), now.publicKey.equals(old.publicKey)], name).toEqual([
      contentsOf(old),
      365,
      false,
    ])
  }
  expect([startsOf(cp), cp.restarts, cp.leaf('kubelet.conf').serialNumber]).toEqual([
    [1, 1, 2, 2],
    0,
    login.serialNumber,
  ])
  expect(cp.scheduler.login).toBe(cp.leaf('scheduler.conf').toString())
  expect([filesOf(worker), worker.restarts, readdirSync(certlet.dir)]).toEqual([workerFiles, 0, []])
  expect(report.notices.join('\n')).toMatch(/\.kube\/config is an old copy of admin\.conf.*cluster kubeconfig/s)
  expect(replies.text).toContain('BEGIN CERTIFICATE')
  // A key's heading, as it is and in a kubeconfig's base64.
  expect(replies.text).not.toMatch(/PRIVATE KEY|LS0tLS1CRUdJTiBQUklWQVRF/)
})

test('--if-needed renews what is in the last third of its life, and leaves a kubelet its own rotation', async () => {
  const { cp, certlet, named } = await kubeadmCluster()
  await cp.reissue('front-proxy-client', { daysLeft: 115 })
  await cp.reissue('etcd-peer', { daysLeft: 130 })
  await cp.reissue('kubelet.conf', { daysLeft: 60 })
  const before = filesOf(cp)

  const { nodes } = await certlet.ok(`cluster renew ${named} --if-needed --dry-run`)
  expect([nodes[0].plan, filesOf(cp)]).toEqual([[expect.stringMatching(/^renew front-proxy-client /)], before])

  const report = await certlet.ok(`cluster renew ${named} --if-needed --lifetime 200d`)
  expect([renewedIn(report), daysLeft(cp.leaf('front-proxy-client'))]).toEqual([[['front-proxy-client']], 200])
  expect([startsOf(cp), cp.restarts]).toEqual([[1, 1, 1, 1], 0])
})

test("a worker's login is built from its Node's name, and only for the host that holds the earlier one", async () => {
  const { workers, certlet, named, expire } = await kubeadmCluster({ workers: 3 })
  const [expired, embedding, impostor] = workers
  await expire(expired)
  await expired.reissue('kubelet.conf', {
    daysLeft: -2,
    sans: ['kubernetes'],
    usages: [CLIENT_AUTH, '1.3.6.1.5.5.7.3.1'],
  })
  await embedding.reissue('kubelet.conf', { isEmbedded: true })
  await impostor.reissue('kubelet.conf', { daysLeft: -2, user: 'system:node:node-1' })
  const before = filesOf(impostor)

  const report = await certlet.json(`cluster renew ${named} --role worker`)

  const results = Object.fromEntries(report.nodes.map(({ name, outcome }) => [name, outcome]))
  expect([report.exitCode, results]).toEqual([1, { 'node-2': 'renewed', 'node-3': 'renewed', 'node-4': 'failed' }])
  for (const node of [expired, embedding]) {
    const { subject, subjectAltName, keyUsage } = node.leaf('kubelet.conf')
    expect([subject, subjectAltName, keyUsage]).toEqual([
      `O=system:nodes\nCN=system:node:${node.name}`,
      undefined,
      [CLIENT_AUTH],
    ])
    expect([node.restarts, node.isReady()]).toEqual([1, true])
    expect(readFileSync(node.path('/etc/kubernetes/kubelet.conf'), 'utf8')).toMatch(/client-key: .*current\.pem/)
  }
  expect([filesOf(impostor), impostor.restarts]).toEqual([before, 0])
})

describe('refuses by name, with nothing changed:', () => {
  const copy = (from, to) => (cp) => copyFileSync(cp.path(from), cp.path(to))
  const manifest = '/etc/kubernetes/manifests/kube-scheduler.yaml'
  test.for([
    ['a malformed name', '--add-san a..b', 'a..b'],
    ['a key that does not match its CA', '', 'etcd/ca.key', copy(`${PKI}/ca.key`, `${PKI}/etcd/ca.key`)],
    ['an external CA', '', 'front-proxy-client cannot be signed', (cp) => rmSync(cp.path(`${PKI}/front-proxy-ca.key`))],
    ['a stray manifest', '', 'kube-scheduler.yaml.bak', copy(manifest, `${manifest}.bak`)],
  ])('%s', async ([, flags, named, spoil]) => {
    const { cp, certlet } = await kubeadmCluster()
    await spoil?.(cp)
    const before = filesOf(cp)
    const report = await certlet.json(`cluster renew --control-plane node-1 ${flags}`.trim())
    expect(errorsIn(report)).toContain(named)
    expect([report.exitCode > 0, filesOf(cp), startsOf(cp)]).toEqual([true, before, [1, 1, 1, 1]])
  })
})
