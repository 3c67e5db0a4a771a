import { expect, test } from 'vitest'
import { nodeObject } from '../../support/api-server.js'
import { dial } from '../../support/ca-rotation.js'
import { BUNDLE } from '../../support/control-plane.js'
import { idsOf, KUBELET_CONFIG, SECRET, stockCluster } from './scene.js'

test('it changes nothing without consent, then does all with one restart, and then has nothing to do', async () => {
  const { api, certlet, node, plane, setup, state } = await stockCluster()
  const before = state()
  const unasked = await setup()
  expect(unasked).toMatchObject({ exitCode: 2, error: { code: 'confirmation-needed' } })
  for (const text of [`Cluster: test at ${api.url}`, 'the API will be away', 'certlet-system/certlet-ca', 'on node-1'])
    expect(unasked.stderr).toContain(text)
  expect(state()).toEqual(before)

  const done = await setup('--yes --image mirror.example.com/node:24 --allow-cidr 192.0.2.0/24')
  expect([done.exitCode, idsOf(done)], done.stderr).toEqual([
    0,
    ['nodes', 'image', 'signer', 'kubelet-config', 'kubelets', 'trust', 'renewer'],
  ])
  expect([node.restarts, plane.starts]).toEqual([1, 2])
  expect(await dial(node, plane.read(BUNDLE))).toBe('ok')
  expect(atob(api.objects[SECRET].data['tls.key'])).toBe(certlet.read('pki/kubelet-ca.key'))
  expect(api.objects[KUBELET_CONFIG].data.kubelet).toContain('serverTLSBootstrap: true')

  // The image and the range hold without their flags, and a Node that setup cannot serve loses nothing more.
  const after = state()
  api.nodes.push(nodeObject('win-1', {}, { 'kubernetes.io/os': 'windows' }))
  const again = await setup()
  expect(again).toMatchObject({ exitCode: 0, steps: [] })
  expect(again.warnings).toContainEqual(expect.stringContaining('win-1 (it runs Windows)'))
  expect(state()).toEqual(after)

  // What a Node lists from now on allows nothing more. The scene's aged kubelet looks half upgraded, hence --force.
  api.nodes.pop()
  api.nodes[0].status.addresses.push({ type: 'ExternalIP', address: '203.0.113.9' })
  const claimed = await setup('--dry-run --force')
  expect(claimed.error, claimed.stderr).toBeUndefined()
  expect(claimed.warnings).toContainEqual(expect.stringContaining('add --allow-cidr 203.0.113.9/32'))
  expect(idsOf(claimed)).not.toContain('signer')
})
