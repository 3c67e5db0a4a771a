import { expect, test } from 'vitest'
import { inspectPki } from '../../../src/features/cluster-certs/inventory/inspect.js'
import { rowsOf } from '../../../src/features/cluster-certs/inventory/rows.js'
import { kubeadmCluster } from '../../support/kubeadm.js'
import { connectTo } from '../../support/local-node.js'

test('a stock cluster is in order', async () => {
  const { cp, worker } = await kubeadmCluster({ workers: 1 })
  const rows = async (node, role) => rowsOf(node.name, await inspectPki(await connectTo(node), role), new Date())
  const listed = [...(await rows(cp, 'control-plane')), ...(await rows(worker, 'worker'))]
  expect(listed.filter(({ status }) => status !== 'ok').map(({ name, detail }) => [name, detail])).toEqual([])
  expect(listed).toHaveLength(20)
})
