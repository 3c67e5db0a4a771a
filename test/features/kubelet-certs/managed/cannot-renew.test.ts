import { mkdirSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { doctor } from '../../../../src/features/doctor/doctor.js'
import { status } from '../../../../src/features/kubelet-certs/status/status.js'
import { startApiServer } from '../../../support/api-server.js'
import { initialised } from '../../../support/cli.js'
import { cluster } from '../../../support/cluster.js'
import { enrolledCluster } from '../../../support/enrolled.js'
import { caOf, inContext, kubeletNode, QUIET, recordSigned, signedLeaf } from '../../../support/signed-nodes.js'
import { tlsBootstrapKubelet } from '../../../support/tls-bootstrap-kubelet.js'

test('older records show a node that has renewed as ok, and one that was removed as not enrolled', async () => {
  const { certlet, agent } = await enrolledCluster()
  const files = ['certlet.yaml', 'state/nodes.jsonl'].map((path) => join(certlet.dir, path))
  const saved = files.map((path) => readFileSync(path))
  const statusAfterRestore = () => {
    for (const [index, path] of files.entries()) writeFileSync(path, saved[index])
    return certlet.run('certs status')
  }
  await agent.renew('--force')
  expect((await statusAfterRestore()).exitCode).toBe(0)

  await certlet.ok('node remove node-1')
  const { exitCode, stdout } = await statusAfterRestore()
  expect([exitCode, stdout]).toEqual([1, expect.stringMatching(/not-enrolled.*cannot renew.*token create/s)])
  expect((await agent.renew()).error.code).toBe('not-enrolled')
})

test("a signer's node that is recorded under an alias is not ok, and is told what to do", async () => {
  const certlet = await initialised()
  const kubelet = await kubeletNode('n1', signedLeaf(caOf(certlet), 'n1'))
  await recordSigned(certlet, [{ ...kubelet, name: 'web' }])
  const api = await startApiServer({ nodes: [kubelet.node] })
  const { nodes } = await inContext(certlet, api, (run) => status(run, { names: [] }))
  expect(nodes).toMatchObject([
    {
      name: 'web',
      status: 'stale',
      remedy: expect.stringMatching(/node remove web.*node edit n1 --managed-by signer/),
    },
  ])
  const kube = { kubeconfig: api.kubeconfig(), timeoutMs: 60_000 }
  const { findings } = await inContext(certlet, api, (run) => doctor(kube, QUIET, run.connections.probe, run), {
    askCluster: false,
  })
  expect(findings).toContainEqual(expect.objectContaining({ code: 'cannot-renew' }))
})

test('a node under an alias is not moved to the signer, which would deny it', async () => {
  const { node, certlet } = await cluster(1, { joined: true })
  tlsBootstrapKubelet(node)
  mkdirSync(join(node.root, 'proc/sys/kernel'), { recursive: true })
  writeFileSync(join(node.root, 'proc/sys/kernel/hostname'), 'real-name\n')
  const { restarts } = node
  for (const flag of ['', ' --dry-run']) {
    const { nodes } = await certlet.json(`node edit node-1 --managed-by signer --timeout 5s${flag}`)
    expect(nodes[0].error).toMatchObject({ code: 'recorded-under-alias', hint: expect.stringContaining('real-name') })
  }
  expect(node.restarts).toBe(restarts)
})
