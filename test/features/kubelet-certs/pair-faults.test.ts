import { cpSync, readFileSync, realpathSync, rmSync, symlinkSync } from 'node:fs'
import { describe, expect, test } from 'vitest'
import { cluster, installed, onNode, outcomes, pairMatches, serial } from '../../support/cluster.js'
import { put } from '../../support/kubelet-files.js'
import { opensslCertificate } from '../../support/openssl.js'
import { testUnderFaults } from '../../support/transaction-faults.js'
import { pairScene } from './pair-scene.js'

const stranger = opensslCertificate({ subject: '/CN=stranger' })

const failures = {
  'a restart that fails'({ node }) {
    node.standIn('systemctl', failRestartIf(node, 'changed'))
    return () => node.standIn('systemctl', 'real "$@"')
  },
  'a proof that fails'({ node, isNew }) {
    node.atStart((pair) => (isNew(pair) ? { cert: stranger.pem, key: stranger.key } : pair))
    return () => node.atStart((pair) => pair)
  },
}

/** A systemctl whose restart stops the kubelet and fails, if the node's certificate is "changed", or "unchanged". */
function failRestartIf(node, condition) {
  put(node, 'present.crt', readFileSync(onNode(node, 'kubelet.crt')))
  const holds = `${condition === 'changed' ? '!' : ''} cmp -s ${node.root}/present.crt ${onNode(node, 'kubelet.crt')}`
  return `if [ "$1" = restart ] && ${holds}; then real stop kubelet; exit 1; fi\nreal "$@"`
}

describe('a rotation', () => testUnderFaults(() => pairScene({ joined: true }), failures))
describe('a first bootstrap, which turns plain files into links', () =>
  testUnderFaults(() => pairScene({ joined: false })))

test('a connection that drops during a revert does not put the node in doubt, or stop the rollout', async () => {
  const { nodes, certlet } = await cluster(2, { joined: true })
  const before = await serial(nodes[0])
  nodes[0].keepOldPair()
  // The key, the apply, the revert.
  nodes[0].dropAtCommand(3)
  const result = await certlet.json('certs rotate node-1 node-2')
  expect([outcomes(result), result.nodes[0].error.code]).toEqual([['rolled-back', 'rotated'], 'not-proven'])
  expect([installed(nodes[0]).serialNumber, nodes[0].restarts]).toEqual([before, 3])
})

test('a kubelet that cannot be restarted on its earlier pair keeps the new one, on which it ran', async () => {
  const { node, certlet, isNew } = await pairScene({ joined: true })
  failures['a proof that fails']({ node, isNew })
  node.standIn('systemctl', failRestartIf(node, 'unchanged'))
  const { nodes } = await certlet.json('certs rotate')
  expect(nodes[0].error).toMatchObject({ code: 'undo-unproven', message: expect.stringContaining('keeps the new one') })
  expect([isNew({ cert: installed(node).toString() }), await serial(node)]).toEqual([true, expect.any(String)])
})

test('a refused revert keeps the pair that the first release, which writes no record, installed meanwhile', async () => {
  const { node, certlet } = await pairScene({ joined: true })
  const current = onNode(node, 'certlet/current')
  node.keepOldPair()
  let commands = 0
  node.sshd.prependListener('command', () => {
    // The key, the apply, the revert.
    if (++commands !== 3) return
    cpSync(realpathSync(current), onNode(node, 'certlet/gen-other'), { recursive: true })
    rmSync(current)
    symlinkSync('gen-other', current)
  })
  const { nodes } = await certlet.json('certs rotate')
  expect([nodes[0].error.message, pairMatches(node)]).toEqual([expect.stringContaining('another run changed'), true])
})
