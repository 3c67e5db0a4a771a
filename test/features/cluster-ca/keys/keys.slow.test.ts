import { once } from 'node:events'
import { existsSync, mkdirSync, readdirSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:https'
import { execa } from 'execa'
import { expect, it } from 'vitest'
import { deleteKeys } from '../../../../src/features/cluster-ca/keys/delete.js'
import { distributeKeys } from '../../../../src/features/cluster-ca/keys/distribute.js'
import { extendedCa } from '../../../../src/features/cluster-ca/keys/extend.js'
import { makeCas } from '../../../../src/features/cluster-ca/keys/make.js'
import { keptKeyPath } from '../../../../src/features/cluster-certs/ca/record.js'
import { writeCaRecord } from '../../../../src/features/cluster-certs/ca/store.js'
import { targetsOf } from '../../../../src/features/cluster-certs/ca/targets.js'
import { inspectPki } from '../../../../src/features/cluster-certs/inventory/inspect.js'
import { ControlPlaneAuthority } from '../../../../src/features/cluster-certs/issue/authority.js'
import { YEAR } from '../../../../src/lib/duration.js'
import { parseCertificates, toPem } from '../../../../src/lib/x509/certificate.js'
import { describeKey } from '../../../../src/lib/x509/keys.js'
import { kubeadmCluster } from '../../../support/kubeadm.js'
import { connectTo } from '../../../support/local-node.js'
import { opensslCertificate, opensslKey, opensslVerify } from '../../../support/openssl.js'
import { PKI } from '../../cluster-certs/issue-fixtures.js'
import { controlPlane, KEPT, oldKubeadmCa, tracesOf } from './fixtures.js'

const KUBECTL = `${process.env.KUBERNETES_BIN ?? '/opt/kubernetes/bin'}/kubectl`

const serverOf = (issuer) =>
  opensslCertificate({
    subject: '/CN=api',
    issuer,
    extensions: ['subjectAltName=IP:127.0.0.1', 'extendedKeyUsage=serverAuth'],
  })

/** Whether Go's verifier accepts a server with this chain. */
async function kubectlAccepts({ root, write }, chain, key, trusted) {
  const server = createServer({ cert: chain, key }, (_, response) => response.end('ok')).listen(0, '127.0.0.1')
  await once(server, 'listening')
  const flags = [
    `--server=https://127.0.0.1:${server.address().port}`,
    `--certificate-authority=${root}${write('/trusted', trusted)}`,
  ]
  const options = { env: { HOME: root }, extendEnv: false, reject: false }
  const { stdout } = await execa(KUBECTL, [...flags, '--token=x', 'get', '--raw=/'], options)
  server.close()
  return stdout === 'ok'
}

it.each(['rsa2048', 'p384'])('clients of an old kubeadm CA follow an extension and two rotations: %s', async (type) => {
  const old = oldKubeadmCa({ key: opensslKey(type) })
  const members = [await controlPlane('cp-1', old), await controlPlane('cp-2', old)]
  const [first, second] = members
  const extended = await extendedCa(parseCertificates(old.pem)[0], 20 * YEAR, new ControlPlaneAuthority(members))
  const rotate = async () => {
    const [pair] = await makeCas(members, ['ca'], YEAR)
    await distributeKeys(members, [pair], { compromised: false })
    for (const { pki } of members) pki.cas[0] = { ...pki.cas[0], certificates: [pair.to], key: undefined }
    await writeCaRecord(members, { changes: [{ ...pair, kind: 'rotated', isComplete: true }] })
    return pair
  }
  const [middle, last] = [await rotate(), await rotate()]
  expect(describeKey(last.to.publicKey)).toBe(describeKey(extended.publicKey))

  const traffic = members
    .flatMap((member) => member.traffic)
    .join('')
    .replace(/\s/g, '')
  const keys = [old.key, ...[middle, last].map(({ to }) => second.read(keptKeyPath(second.pki, to)))]
  expect(keys.flatMap(tracesOf).filter((trace) => traffic.includes(trace))).toEqual([])

  const earlier = serverOf(old)
  const later = serverOf({ pem: last.to.pem, key: second.read(keptKeyPath(second.pki, last.to)) })
  const chain = later.pem + toPem(last.toChain)
  const cases = [
    [earlier.pem, earlier.key, extended.pem, true],
    ...[old, extended, middle.to, last.to].map(({ pem }) => [chain, later.key, pem, true]),
    [chain, later.key, old.pem + last.to.pem, true],
    [later.pem, later.key, old.pem, false],
  ]
  for (const [served, key, trusted, isValid] of cases) {
    expect(opensslVerify(served, trusted, { strict: false }) === 'OK').toBe(isValid)
    if (existsSync(KUBECTL)) expect(await kubectlAccepts(first, served, key, trusted)).toBe(isValid)
  }
  expect(opensslVerify(chain, middle.to.pem)).toBe('OK')
})

it('deletes no key that a control plane still needs, and then all but ca.key', async () => {
  const { cp } = await kubeadmCluster({ controlPlanes: 1 })
  const node = await connectTo(cp)
  const member = { spec: node.spec, node, pki: await inspectPki(node, 'control-plane'), isClaim: false }
  const cas = await makeCas([member], ['ca', 'etcd-ca', 'front-proxy-ca'], YEAR)
  const rotation = { stage: 'retiring', path: 'cross-signed', began: new Date().toISOString(), cas }
  const retiring = await writeCaRecord([member], { rotation, changes: [] })
  await distributeKeys([member], cas, { compromised: false })

  await expect(deleteKeys([member], targetsOf(retiring))).rejects.toMatchObject({ code: 'ca-key-in-use' })
  expect([member.pki.keptKeys.length, member.pki.caRecord.rotation.stage]).toEqual([6, 'retiring'])

  const previous = cp.path(`${PKI}/certlet/previous`)
  mkdirSync(previous)
  writeFileSync(`${previous}/apiserver.pem`, `replaced-by 0\n${cas[0].to.pem}`)
  writeFileSync(`${previous}/admin.conf.pem`, `replaced-by 0\n${cp.leaf('admin.conf')}`)
  await deleteKeys([member], targetsOf({ ...retiring, rotation: { ...rotation, stage: 'withdrawing' } }))
  expect([readdirSync(cp.path(KEPT)), readdirSync(previous)]).toEqual([['record.json'], ['admin.conf.pem']])
})
