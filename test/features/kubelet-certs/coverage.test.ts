import { expect, test } from 'vitest'
import { ClusterFolder } from '../../../src/core/folder/folder.js'
import { nodeObject, startApiServer } from '../../support/api-server.js'
import { initialised } from '../../support/cli.js'
import { cluster } from '../../support/cluster.js'
import { caOf, kubeletNode, putLease, recordSigned, signedLeaf } from '../../support/signed-nodes.js'

test('a rotation of the whole folder exits 1 beside a Node that the folder lacks, and so does a check without the API', async () => {
  const { node, certlet } = await cluster(1, { joined: true })
  const api = await startApiServer({ nodes: [nodeObject(node.name), nodeObject('newcomer')] })
  const flag = `--kubeconfig ${api.kubeconfig()}`
  const result = await certlet.json(`certs rotate --if-needed ${flag}`)
  expect(result).toMatchObject({ exitCode: 1, nodes: [{ outcome: 'skipped' }], unknownNodes: ['newcomer'] })
  const plain = await certlet.run(`certs rotate ${flag}`)
  expect(plain).toMatchObject({ exitCode: 1, stdout: expect.stringContaining('The cluster also has newcomer') })
  await certlet.ok(`certs rotate --if-needed node-1 ${flag}`)

  await certlet.ok('proxy set --https-proxy http://127.0.0.1:9')
  for (const command of ['proxy show', 'proxy apply --dry-run'])
    expect(await certlet.json(`${command} ${flag}`)).toMatchObject({ unknownNodes: ['newcomer'] })

  api.die()
  for (const command of ['certs rotate --if-needed', 'certs status'])
    expect(await certlet.json(`${command} ${flag}`)).toMatchObject({ exitCode: 1, clusterError: expect.any(String) })
  expect((await certlet.run(`certs status -o prometheus ${flag}`)).stdout).toContain('certlet_check_complete 0')
})

test('--if-needed does not pass over an expired node that the signer should have renewed', async () => {
  const certlet = await initialised()
  const kubelet = await kubeletNode('a', signedLeaf(caOf(certlet), 'a'))
  await recordSigned(certlet, [kubelet])
  await certlet.ok('certs rotate --if-needed')
  kubelet.serve(signedLeaf(caOf(certlet), 'a', { used: 101 }))
  const result = await certlet.json('certs rotate --if-needed')
  expect(result).toMatchObject({ exitCode: 1, stderr: expect.stringContaining('a (expired)') })
})

test('an import leaves a Node to the signer that serves it, and gives it the login of the other nodes', async () => {
  const certlet = await initialised()
  const scaled = await kubeletNode('scaled', signedLeaf(caOf(certlet), 'scaled'))
  const known = await kubeletNode('known', signedLeaf(caOf(certlet), 'known'))
  await recordSigned(certlet, [{ ...known, entry: { user: 'ops', target: 'localhost', port: undefined } }], scaled.port)
  const api = await startApiServer({ nodes: [known.node, scaled.node] })
  putLease(api, caOf(certlet).pem)
  const flag = `--kubeconfig ${api.kubeconfig()}`
  await certlet.ok(`node import --from-cluster ${flag}`)
  expect(ClusterFolder.open(certlet.dir).find('scaled')).toMatchObject({ managedBy: 'signer', user: 'ops' })
  expect(await certlet.ok(`certs status scaled ${flag}`)).toMatchObject({ nodes: [{ status: 'ok' }] })
})
