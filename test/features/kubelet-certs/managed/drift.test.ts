import { expect, test } from 'vitest'
import { ClusterFolder } from '../../../../src/core/folder/folder.js'
import { status } from '../../../../src/features/kubelet-certs/status/status.js'
import { startApiServer } from '../../../support/api-server.js'
import { initialised } from '../../../support/cli.js'
import { enrolledCluster } from '../../../support/enrolled.js'
import { caOf, inContext, kubeletNode, recordSigned, signedLeaf } from '../../../support/signed-nodes.js'

test('a withdrawn name, another lifetime or another key shows on an enrolled node, and its agent mends it', async () => {
  const { certlet, agent } = await enrolledCluster()
  const folder = ClusterFolder.open(certlet.dir)
  const setExtraSans = (extraSans) => folder.editNodes((nodes) => nodes.map((node) => ({ ...node, extraSans })))
  const statusNow = async () => (await certlet.json('certs status')).nodes[0].status
  await setExtraSans(['192.0.2.77'])
  await agent.renew()
  for (const [change, expected] of [
    [() => setExtraSans([]), 'san-drift'],
    [() => folder.setSetting('certificateLifetime', '30d'), 'drift'],
    [() => folder.setSetting('keyType', 'p384'), 'drift'],
  ]) {
    await change()
    expect([await statusNow(), (await agent.renew()).outcome]).toEqual([expected, 'rotated'])
  }
  expect([await statusNow(), (await agent.renew()).outcome]).toEqual(['ok', 'skipped'])
}, 300_000)

test("a withdrawn name shows on a signer's node", async () => {
  const certlet = await initialised()
  const kubelet = await kubeletNode('a', signedLeaf(caOf(certlet), 'a', { names: ['a', '127.0.0.1', 'old.example'] }))
  const api = await startApiServer({ nodes: [kubelet.node] })
  const statusWith = async (extraSans) => {
    await recordSigned(certlet, [{ ...kubelet, entry: { extraSans } }])
    return (await inContext(certlet, api, (run) => status(run, { names: [] }))).nodes[0].status
  }
  expect([await statusWith(['old.example']), await statusWith([])]).toEqual(['ok', 'san-drift'])
})
