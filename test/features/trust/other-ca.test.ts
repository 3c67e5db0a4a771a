import { readFileSync, writeFileSync } from 'node:fs'
import { expect, test, vi } from 'vitest'
import { applyTrust } from '../../../src/features/trust/apply.js'
import { findOutdatedClients } from '../../../src/features/trust/outdated-clients.js'
import { nodeObject } from '../../support/api-server.js'
import { keepDialling } from '../../support/ca-rotation.js'
import { initialised, snapshot } from '../../support/cli.js'
import { cluster, outcomes } from '../../support/cluster.js'
import { BUNDLE, manifestText, runApiServer } from '../../support/control-plane.js'
import { metricsServer, runMetricsServer } from '../../support/metrics-server.js'
import { FLAG, OTHER_FILE, underOtherCa } from '../../support/other-ca.js'
import { inContext } from '../../support/signed-nodes.js'

const codes = ({ nodes }) => nodes.map(({ error }) => error?.code)
const REJECT = 'client-would-reject'

test('no way of issuing moves a kubelet off the only CA that the API server trusts', async () => {
  const { certlet, nodes, line, kube, record } = await underOtherCa()
  const files = () => nodes.map((node) => [snapshot(node.pkiDir), node.restarts])
  const before = files()
  const all = await certlet.json('certs rotate')
  expect([all.exitCode, codes(all)]).toEqual([1, [REJECT, REJECT]])
  expect(all.nodes[1].error).toMatchObject({
    message: expect.stringMatching(/CN=corp.*the API server of node-1 would reject/),
    hint: expect.stringContaining('certlet trust apply'),
  })
  for (const command of [`certs rotate node-2 --dry-run ${kube}`, `${line(nodes[1])} --force`])
    expect(codes(await certlet.json(command))).toEqual([REJECT])

  record([nodes[1]])
  expect(codes(await certlet.json('certs rotate'))).toEqual(['clients-unknown'])
  expect(files()).toEqual(before)
  expect(outcomes(await certlet.ok('certs rotate --force'))).toEqual(['rotated'])
})

test('trust apply, then certs rotate, rejects no kubelet at any moment; nor does trust remove', async () => {
  const { certlet, nodes, kube, plane, loaded, verdicts, ca, api } = await underOtherCa()
  const published = () => api.objects['/api/v1/namespaces/kube-system/configmaps/kubelet-ca'].data['kubelet-ca.crt']
  const own = certlet.read('pki/kubelet-ca.crt')
  const stop = keepDialling(nodes, loaded)
  await certlet.ok(`trust apply ${kube}`)
  expect(published()).toBe(own + ca.pem)
  expect(outcomes(await certlet.ok('certs rotate'))).toEqual(['rotated', 'rotated'])
  plane.ageKubelet()
  await certlet.ok(`trust apply ${kube}`)
  expect(published()).toBe(own)

  const before = [snapshot(plane.path('etc')), structuredClone(api.objects)]
  for (const flags of ['--dry-run', kube]) {
    const { error } = await certlet.json(`trust remove ${flags}`)
    expect(error).toMatchObject({ code: REJECT, message: expect.stringContaining('node-1, node-2') })
    expect(error.hint).toContain("never to the cluster's ca.crt")
  }
  expect([snapshot(plane.path('etc')), api.objects]).toEqual(before)
  plane.write(OTHER_FILE, ca.pem + own)
  await certlet.ok(`trust remove ${kube}`)
  expect([await stop(), await verdicts()]).toEqual([['ok'], ['ok', 'ok']])
})

test('a CA rotation keeps another CA while kubelets need it, and does not take the clients for outdated', async () => {
  const { certlet, box, nodes, kube, plane, loaded, ca, api } = await underOtherCa()
  const published = () => api.objects['/api/v1/namespaces/kube-system/configmaps/kubelet-ca'].data['kubelet-ca.crt']
  runMetricsServer(api, metricsServer())
  vi.stubEnv('HOME', box.home)
  // As a rotation does, check the clients with the Context that has just updated them.
  const updateAndCheck = (context) => applyTrust(context).then(() => findOutdatedClients(context))
  expect(await inContext(certlet, api, updateAndCheck)).toEqual([])
  const stop = keepDialling(nodes, loaded)
  await certlet.ok(`pki rotate node-2 ${kube}`)
  for (const pem of [loaded(), published()])
    expect([pem.match(/BEGIN/g).length, pem.endsWith(ca.pem)]).toEqual([3, true])
  expect([await inContext(certlet, api, updateAndCheck), plane.starts, await stop()]).toEqual([[], 3, ['ok']])
})

test("metrics-server's own CA holds a rotation back too, and is kept while kubelets need it", async () => {
  const { certlet, kube, api, ca } = await underOtherCa([])
  const volumeMounts = [{ name: 'corp', mountPath: '/ca' }]
  const server = metricsServer({ args: [`${FLAG}=/ca/root.pem`, '--metric-resolution=10ms'], volumeMounts })
  server.spec.template.spec.volumes = [
    { name: 'corp', configMap: { name: 'corp', items: [{ key: 'k', path: 'root.pem' }] } },
  ]
  const maps = '/api/v1/namespaces/kube-system/configmaps'
  api.objects[`${maps}/corp`] = { metadata: { name: 'corp' }, data: { k: ca.pem } }
  runMetricsServer(api, server)

  const refused = await certlet.json(`certs rotate node-2 ${kube}`)
  expect(refused.nodes[0].error).toMatchObject({ code: REJECT, message: expect.stringContaining('metrics-server') })
  await certlet.ok(`trust apply ${kube}`)
  expect(api.objects[`${maps}/kubelet-ca`].data['kubelet-ca.crt']).toContain(ca.pem)
  await certlet.ok(`certs rotate node-2 ${kube}`)
  const { error } = await certlet.json(`trust remove ${kube}`)
  expect(error).toMatchObject({ code: REJECT, message: expect.stringMatching(/^metrics-server.*of node-2$/) })
})

test('an API server that only its mirror pod shows holds a rotation back, until its Node is gone', async () => {
  const { certlet, kube, api } = await underOtherCa([])
  const containers = [{ name: 'kube-apiserver', command: ['kube-apiserver', `${FLAG}=/${OTHER_FILE}`] }]
  const items = [{ spec: { nodeName: 'cp', containers } }]
  api.intercept = ({ path }) => (path.endsWith('/kube-system/pods') ? { body: { items } } : undefined)
  api.nodes.push(nodeObject('cp'))
  const rotate = () => certlet.json(`certs rotate node-2 --dry-run ${kube}`)
  expect(codes(await rotate())).toEqual(['clients-unknown'])
  api.nodes.pop()
  expect(codes(await rotate())).toEqual([undefined])
})

test('an API server that verifies nothing holds no rotation back', async () => {
  const { certlet } = await underOtherCa([])
  expect(outcomes(await certlet.ok('certs rotate node-2'))).toEqual(['rotated'])
})

test('where the flag was set by hand, no worker is restored to a pair of its own, and no CA is retired', async () => {
  const { certlet, nodes, join } = await cluster(2)
  await join(nodes[0], '--role control-plane')
  await join(nodes[1])
  const plane = runApiServer(nodes[0], manifestText(`${FLAG}=/${OTHER_FILE}`))
  plane.write(OTHER_FILE, certlet.read('pki/kubelet-ca.crt'))
  expect([codes(await certlet.json('node remove node-2 --restore')), nodes[1].restarts]).toEqual([[REJECT], 1])
  await certlet.ok('pki rotate')
  expect((await certlet.json('pki rotate --finish')).error.code).toBe('clients-lag')
})

test('a CA that --replace-ca replaced is trusted until no kubelet needs it, and no longer', async () => {
  const { certlet: lost, box, kube, plane, nodes, loaded, api } = await underOtherCa([])
  await lost.ok('certs rotate')
  plane.ageKubelet()
  await lost.ok(`trust apply ${kube}`)
  const certlet = await initialised({ env: { HOME: box.home } })
  writeFileSync(`${certlet.dir}/certlet.yaml`, readFileSync(`${lost.dir}/certlet.yaml`))
  const [earlier, own] = [lost, certlet].map(({ read }) => read('pki/kubelet-ca.crt'))
  const stop = keepDialling(nodes, loaded)
  expect((await certlet.json(`trust apply --force ${kube}`)).error.code).toBe('foreign-ca')
  const refused = { error: { code: REJECT, hint: expect.stringContaining('certlet trust apply --replace-ca') } }
  expect((await certlet.json('certs rotate --replace-ca')).nodes).toMatchObject([refused, refused])
  const { notices } = await certlet.ok(`trust apply --replace-ca ${kube}`)
  expect(notices.join()).toContain('certlet certs rotate --replace-ca')
  expect(loaded()).toBe(own + earlier)
  await certlet.ok('certs rotate --replace-ca')
  plane.ageKubelet()
  await certlet.ok(`trust apply ${kube}`)
  const published = api.objects['/api/v1/namespaces/kube-system/configmaps/kubelet-ca'].data['kubelet-ca.crt']
  expect([loaded(), published, await stop()]).toEqual([own, own, ['ok']])
})

test('--compromised drops a replaced CA, whatever its name, from a bundle that no trust apply manages', async () => {
  const { certlet, nodes, plane, ca } = await underOtherCa([`${FLAG}=/${BUNDLE}`])
  plane.write(BUNDLE, ca.pem)
  for (const node of nodes) writeFileSync(`${node.pkiDir}/kubelet-ca.crt`, ca.pem)
  const { stderr } = await certlet.ok('certs rotate --replace-ca --force')
  expect(plane.read(BUNDLE)).toContain(ca.pem)
  await certlet.json('pki rotate --compromised')
  expect(plane.read(BUNDLE)).toBe(certlet.read('pki/kubelet-ca.crt'))
  expect(stderr).toContain('will reject it until')
})

test("trust apply drops an earlier folder's CA that the node has no record of", async () => {
  const { certlet, kube, plane, loaded } = await underOtherCa([])
  await certlet.ok('certs rotate')
  plane.write(BUNDLE, plane.read(BUNDLE) + (await initialised()).read('pki/kubelet-ca.crt'))
  plane.ageKubelet()
  await certlet.ok(`trust apply ${kube}`)
  expect(loaded()).toBe(certlet.read('pki/kubelet-ca.crt'))
})
