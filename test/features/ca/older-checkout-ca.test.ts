import { createPrivateKey } from 'node:crypto'
import { cpSync, writeFileSync } from 'node:fs'
import { expect, test } from 'vitest'
import { isAheadOf, progressAfter } from '../../../src/core/folder/ca-progress.js'
import { MINUTE } from '../../../src/lib/duration.js'
import { makeCa } from '../../../src/lib/x509/issue.js'
import { clusterPki, nodeObject, startApiServer } from '../../support/api-server.js'
import { adopt, apiBundle, certificatesIn, readOn, servedCluster } from '../../support/ca-rotation.js'
import { cli, snapshot } from '../../support/cli.js'
import { cluster } from '../../support/cluster.js'
import { BUNDLE, manifestText, runApiServer } from '../../support/control-plane.js'
import { CA_EXTENSIONS, opensslCertificate } from '../../support/openssl.js'
import { CONTROL_PLANE } from '../../support/other-ca.js'

const codeOf = ({ error, nodes }) => (error ?? nodes?.[0].error)?.code

function checkout({ certlet, box }) {
  const copy = cli({ env: { HOME: box.home } })
  cpSync(certlet.dir, copy.dir, { recursive: true })
  return copy
}

async function withApi({ node }) {
  const api = await startApiServer({ nodes: [nodeObject(node.name, { InternalIP: node.address }, CONTROL_PLANE)] })
  return { api, kube: `--kubeconfig ${api.kubeconfig()}` }
}

test('a checkout that missed an abort gives the abandoned CA to no node, ConfigMap or Secret', async () => {
  const scene = await cluster(2)
  const { certlet, nodes, node, join, line } = scene
  await join(node, '--role control-plane')
  const { api, kube } = await withApi(scene)
  const earlier = checkout(scene)
  await certlet.ok(`pki push ${kube}`)
  await certlet.ok(`pki rotate ${kube}`)
  const stale = checkout(scene)
  await certlet.ok(`pki rotate --abort ${kube}`)
  runApiServer(node)
  const state = () => [
    snapshot(node.pkiDir),
    apiBundle(node),
    structuredClone(api.objects),
    snapshot(`${stale.dir}/pki`),
  ]
  const before = state()
  const commands = ['certs rotate --if-needed', 'pki rotate', 'pki rotate --finish', 'trust apply --force', 'pki push']
  for (const command of [...commands, line(nodes[1])])
    expect([command, codeOf(await stale.json(`${command} ${kube}`))]).toEqual([command, 'folder-behind'])
  expect(state()).toEqual(before)
  // It has the very CA that the abort went back to.
  await earlier.ok('certs rotate --if-needed')
})

test('a checkout that missed --finish can neither abort nor bring the retired CA back', async () => {
  const scene = await servedCluster(1)
  await scene.certlet.ok('pki rotate')
  const stale = checkout(scene)
  await scene.certlet.ok('pki rotate --finish')
  expect(codeOf(await stale.json('pki rotate --abort'))).toBe('folder-behind')
  expect((await stale.json('certs rotate --if-needed')).nodes).toMatchObject([{ error: { code: 'folder-behind' } }])
  const bundle = scene.certlet.read('pki/kubelet-ca.crt')
  expect([apiBundle(scene.node), readOn(scene.node, 'kubelet-ca.crt')]).toEqual([bundle, bundle])
  expect(certificatesIn(bundle)).toHaveLength(1)
})

test('a checkout puts back neither a CA that was deleted from the bundle, nor the certificate before a renewal', async () => {
  const scene = await servedCluster(1)
  const { certlet, node, oldCa, oldKey } = scene
  const handOut = (pem) => {
    writeFileSync(`${certlet.dir}/pki/kubelet-ca.crt`, pem)
    return certlet.ok('certs rotate --if-needed')
  }
  const unrenewed = checkout(scene)
  const second = opensslCertificate({ subject: '/CN=second', extensions: CA_EXTENSIONS })
  // Only a CA that has signed is known as the folder's once it has left the bundle.
  adopt(certlet, { pem: second.pem + oldCa, key: second.key })
  await certlet.ok('certs rotate')
  adopt(certlet, { pem: oldCa + second.pem, key: oldKey })
  await certlet.ok('certs rotate')
  const stale = checkout(scene)
  await handOut(oldCa)
  expect([codeOf(await stale.json('certs rotate --if-needed')), apiBundle(node)]).toEqual(['folder-behind', oldCa])

  const name = certificatesIn(oldCa)[0].subject.replace('CN=', '')
  const renewed = makeCa(createPrivateKey(oldKey), { name, now: new Date(Date.now() + MINUTE) }).pem
  await handOut(renewed)
  expect(codeOf(await unrenewed.json('certs rotate --if-needed'))).toBe('folder-behind')
  expect(readOn(node, 'kubelet-ca.crt')).toBe(renewed)
  await unrenewed.ok('certs rotate --if-needed --replace-ca')
})

test("a checkout that missed --no-with-cluster-ca does not have the cluster's CA trusted again", async () => {
  const scene = await servedCluster(1)
  const { certlet, node, oldCa } = scene
  const { api, kube } = await withApi(scene)
  const root = { metadata: { name: 'kube-root-ca.crt' }, data: { 'ca.crt': clusterPki().ca.pem } }
  api.objects['/api/v1/namespaces/kube-system/configmaps/kube-root-ca.crt'] = root
  const apiServer = runApiServer(node)
  await certlet.ok(`trust apply --with-cluster-ca ${kube}`)
  const stale = checkout(scene)
  await certlet.ok(`trust apply --no-with-cluster-ca ${kube}`)
  await stale.ok('certs rotate --if-needed')
  expect([codeOf(await stale.json(`trust apply ${kube}`)), apiServer.read(BUNDLE)]).toEqual(['folder-behind', oldCa])
})

test('every later stage of a rotation is ahead of every earlier one that has the new CA, and a newer record is refused', () => {
  const to = { certificate: { fingerprint: 'new' } }
  const at = (stage) => ({ bundle: [to.certificate], rotation: { stage, to } })
  const stages = ['publishing', 'overlap', 'retiring', 'republishing', 'reverting']
  for (const [noted, written] of [...stages, 'withdrawing'].entries()) {
    const ahead = stages.map((stage) => isAheadOf(progressAfter('', at(written)), at(stage)))
    expect(ahead).toEqual(stages.map((_, own) => noted > own))
  }
  expect(() => isAheadOf('{"version":2}', at('overlap'))).toThrow('newer than this certlet')
})

test('a checkout that missed trust remove does not make the API server verify again in a CA rotation', async () => {
  const scene = await servedCluster(1)
  const { kube } = await withApi(scene)
  const apiServer = runApiServer(scene.node)
  await scene.certlet.ok(`trust apply ${kube}`)
  const stale = checkout(scene)
  await scene.certlet.ok(`trust remove ${kube}`)
  expect([codeOf(await stale.json(`pki rotate ${kube}`)), apiServer.manifest()]).toEqual([
    'folder-behind',
    manifestText(),
  ])
})

test('where the newer checkout is lost, --replace-ca overrules it, the clients first', async () => {
  const scene = await servedCluster(1)
  const { certlet, oldCa } = scene
  const { kube } = await withApi(scene)
  const apiServer = runApiServer(scene.node)
  const stale = checkout(scene)
  const second = opensslCertificate({ subject: '/CN=second', extensions: CA_EXTENSIONS })
  adopt(certlet, { pem: second.pem, key: second.key })
  await certlet.ok('certs rotate')
  apiServer.ageKubelet()
  await certlet.ok(`trust apply ${kube}`)
  expect(codeOf(await stale.json('certs rotate'))).toBe('folder-behind')
  expect(codeOf(await stale.json('certs rotate --replace-ca'))).toBe('client-would-reject')
  for (const command of ['trust apply --replace-ca', 'certs rotate --replace-ca', 'trust apply']) {
    apiServer.ageKubelet()
    await stale.ok(`${command} ${kube}`)
  }
  expect(apiServer.read(BUNDLE)).toBe(oldCa)
})
