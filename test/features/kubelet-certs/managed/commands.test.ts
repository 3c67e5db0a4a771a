import { renameSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { CredentialLog } from '../../../../src/core/folder/credentials.js'
import { NodeStateStore } from '../../../../src/core/folder/node-state.js'
import { createToken } from '../../../../src/features/enrollment/tokens.js'
import { planInventoryConfigMap } from '../../../../src/features/signer/inventory-configmap/update.js'
import { checkKubelets } from '../../../../src/features/trust/guards/kubelet-readiness.js'
import { nodeObject, startApiServer } from '../../../support/api-server.js'
import { initialised } from '../../../support/cli.js'
import { clientTrust } from '../../../support/client-trust.js'
import { nodeHas, onNode, serial, statuses } from '../../../support/cluster.js'
import { enrolledCluster } from '../../../support/enrolled.js'

const invite = ({ dir }, name) => createToken(dir, { name, ttlMs: 3_600_000, given: {} })
const tokenStatus = ({ dir }, { id }) => {
  const credentials = new CredentialLog(dir).refresh()
  return credentials.statusOf(credentials.token(id))
}

test('an enrolled node is probed and skipped, never logged in to, and can be taken back', async () => {
  const { certlet, node, agent } = await enrolledCluster()
  await invite(certlet, 'awaited')
  const key = join(certlet.dir, 'pki/kubelet-ca.key')
  renameSync(key, `${key}.away`)
  const refused = [
    'certs rollback node-1',
    'node remove node-1 --restore',
    'node bootstrap node-1',
    'pki import --from-node node-1',
  ]
  const [status, rotated, ...refusals] = await Promise.all(
    ['certs status', 'certs rotate', ...refused].map((line) => certlet.json(line)),
  )
  renameSync(`${key}.away`, key)
  expect(status.nodes).toMatchObject([
    { status: 'ok', managedBy: 'agent', serial: expect.stringMatching(new RegExp(await serial(node), 'i')) },
    { name: 'awaited', status: 'not-enrolled' },
  ])
  expect(rotated).toMatchObject({
    exitCode: 0,
    nodes: [{ outcome: 'skipped', detail: expect.stringContaining('agent renew') }, { outcome: 'skipped' }],
  })
  for (const { exitCode, error } of refusals)
    expect([exitCode, error.code, error.hint]).toEqual([
      2,
      'not-managed',
      expect.stringContaining('--managed-by certlet'),
    ])
  expect(node.commands).toBe(0)

  const open = await invite(certlet, 'node-1')
  await certlet.ok('node bootstrap node-1 --managed-by certlet --target node-1')
  expect(certlet.read('certlet.yaml').match(/managedBy.*/g)).toEqual(['managedBy: agent'])
  expect([tokenStatus(certlet, open), (await agent.renew()).error.code]).toEqual(['revoked', 'not-enrolled'])
})

test('status, doctor and trust judge an enrolled node by its handshake', async () => {
  const { certlet, node, agent } = await enrolledCluster()
  const object = nodeObject(node.name, { InternalIP: '127.0.0.1' })
  object.status.daemonEndpoints = { kubeletEndpoint: { Port: node.kubeletPort } }
  const api = await startApiServer({ nodes: [object] })
  const kube = `--kubeconfig ${api.kubeconfig()}`
  const readiness = () =>
    clientTrust(certlet.dir, api.kubeconfig()).during((run, view) => {
      Object.assign(run.progress, { begin() {}, step() {}, finish() {} })
      return checkKubelets(run, view, { cas: run.cas, otherCas: [], replaceCa: false })
    })
  expect(await readiness()).toMatchObject({ passing: [{ node: 'node-1' }], failing: [] })

  // With no pair, a kubelet signs its own.
  for (const file of ['kubelet.crt', 'kubelet.key']) rmSync(onNode(node, file))
  await node.restart()
  const [states, doctor] = await Promise.all([statuses(certlet), certlet.json(`doctor ${kube}`)])
  expect([states, doctor.nodes[0].managedBy]).toEqual([['stale'], 'agent'])
  expect(doctor.findings.find(({ code }) => code.startsWith('kubelet-')).fix).toContain('agent renew')
  expect((await readiness()).failing).toMatchObject([{ fix: expect.stringContaining('agent renew') }])

  await node.stop()
  api.intercept = ({ path }) => (path.endsWith('/proxy/healthz') ? { body: 'ok' } : undefined)
  const [alone, throughApi] = await Promise.all([statuses(certlet), certlet.json(`certs status ${kube}`)])
  expect([alone, throughApi.nodes[0].status]).toEqual([['not-serving'], 'unreachable'])

  await certlet.ok('node edit node-1 --role control-plane')
  const { errors } = await certlet.json(`trust remove ${kube}`)
  expect(errors).toMatchObject([{ code: 'not-managed', hint: expect.stringContaining('--print') }])
  expect(nodeHas(node, 'kubelet-ca.key')).toBe(false)

  await new NodeStateStore(certlet.dir).update('node-1', { holdsCaKey: true })
  const open = await invite(certlet, 'node-1')
  const removed = await certlet.ok('node remove node-1')
  expect(removed.nodes[0].warnings).toEqual([expect.stringContaining('may still hold the CA key')])
  expect([tokenStatus(certlet, open), new NodeStateStore(certlet.dir).get('node-1'), node.commands]).toEqual([
    'revoked',
    {},
    0,
  ])
  expect((await agent.renew()).exitCode).toBe(1)
})

test('an import keeps the manager and the host key, the mirror recalls the manager, and pruning revokes', async () => {
  const hostKey = `ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIA${'A'.repeat(42)}`
  const api = await startApiServer({ nodes: [nodeObject('kept', { InternalIP: '192.0.2.1' })] })
  const [certlet, fresh] = await Promise.all([initialised(), initialised()])
  const tokens = [await invite(certlet, 'kept'), await invite(certlet, 'gone')]
  await certlet.ok(['node', 'edit', 'kept', '--host-key', `192.0.2.1 ${hostKey}`])
  expect((await certlet.json(['node', 'edit', 'gone', '--host-key', hostKey])).error.code).toBe('shared-host-key')
  await certlet.ok('node import - --prune', {}, { input: 'name,target\nkept,192.0.2.1\n' })
  expect(certlet.read('certlet.yaml')).toContain(hostKey)
  expect(tokens.map((token) => tokenStatus(certlet, token))).toEqual(['valid', 'revoked'])

  await clientTrust(certlet.dir, api.kubeconfig()).during(async (run, view) =>
    (await planInventoryConfigMap(run, view)).steps[0].apply(),
  )
  await fresh.ok(`node import --from-cluster --kubeconfig ${api.kubeconfig()}`)
  expect((await fresh.ok('node list')).nodes).toMatchObject([{ name: 'kept', managedBy: 'agent' }])

  await new NodeStateStore(certlet.dir).update('kept', { enrollment: { subject: 'token', names: [] } })
  const { changes } = await certlet.ok('node edit kept --managed-by certlet')
  expect(changes).toEqual([{ field: 'managedBy', from: 'agent', to: 'certlet' }])
  expect([new NodeStateStore(certlet.dir).get('kept').enrollment, tokenStatus(certlet, tokens[0])]).toEqual([
    undefined,
    'revoked',
  ])
  expect(certlet.read('certlet.yaml')).not.toContain('managedBy')
})
