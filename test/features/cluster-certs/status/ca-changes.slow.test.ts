import { copyFileSync, mkdirSync, readFileSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { parse } from 'yaml'
import { formatCaRecord } from '../../../../src/features/cluster-certs/ca/record.js'
import { targetsOf } from '../../../../src/features/cluster-certs/ca/targets.js'
import { inspectPki } from '../../../../src/features/cluster-certs/inventory/inspect.js'
import { nodeRows } from '../../../../src/features/cluster-certs/status/node-rows.js'
import { findOldAdminCopies } from '../../../../src/features/cluster-certs/status/old-admin-copies.js'
import { repairsFor } from '../../../../src/features/cluster-certs/status/remedy.js'
import { base64 } from '../../../support/api-server.js'
import { kubeadmCluster } from '../../../support/kubeadm.js'
import { connectTo } from '../../../support/local-node.js'
import { openssl } from '../../../support/openssl.js'
import { changeOf, makeCa, parsed } from './ca-fixtures.js'
import { statusOf } from './rows.js'

const PKI = '/etc/kubernetes/pki'
const ADMIN_CONF = '/etc/kubernetes/admin.conf'

test('what has missed an extension or a rotation is named, with its remedy', async () => {
  const { box, cp, certlet, named } = await kubeadmCluster()
  const [pem, key] = ['crt', 'key'].map((type) => readFileSync(cp.path(`${PKI}/ca.${type}`), 'utf8'))
  const ca = parsed({ pem, key })
  const extended = parsed({ pem: openssl('x509 -in pem -signkey key -days 9000', { pem, key }) })
  const own = join(box.home, 'config')
  for (const folder of [`${PKI}/certlet/ca`, '/root/.kube']) mkdirSync(cp.path(folder), { recursive: true })
  for (const copy of [own, cp.path('/root/.kube/config')]) copyFileSync(cp.path(ADMIN_CONF), copy)
  cp.write('/etc/passwd', 'root:x:0:0::/root:/bin/sh\n')
  cp.write(
    `${PKI}/certlet/ca/record.json`,
    formatCaRecord({ sequence: 1, changes: [changeOf('extended', ca, extended)] }),
  )

  const { exitCode, certificates } = await certlet.json(`cluster status ${named} --kubeconfig ${own}`)
  const stale = certificates.filter(({ status }) => status !== 'ok')
  expect([exitCode, stale.map(({ path }) => path)]).toEqual([
    1,
    expect.arrayContaining([`${PKI}/ca.crt`, ADMIN_CONF, own]),
  ])
  const deadline = ca.certificate.notAfter.toISOString()
  for (const row of stale) expect(row).toMatchObject({ status: 'stale', inUse: { notAfter: deadline } })

  const node = await connectTo(cp)
  const pki = await inspectPki(node, 'control-plane')
  const context = { kube: { kubeconfig: own }, folder: { exists: false }, accessFlags: ` ${named}` }
  const notices = await findOldAdminCopies(context, [{ spec: node.spec, node, pki }])
  expect(notices.filter((line) => line.startsWith('  '))).toEqual([
    `  certlet cluster kubeconfig --update ${own} ${named}`,
    `  sudo kubectl config set-cluster kubernetes --kubeconfig /root/.kube/config --embed-certs --certificate-authority ${PKI}/ca.crt`,
  ])
  await certlet.ok(`cluster kubeconfig --update ${own} ${named}`)
  expect(parse(readFileSync(own, 'utf8')).clusters[0].cluster['certificate-authority-data']).toBe(base64(extended.pem))

  const rotated = changeOf('rotated', ca, makeCa('next', 3650))
  const causesUnder = (record) =>
    new Set(nodeRows('cp', pki, targetsOf(record), new Date()).flatMap(({ cause }) => cause ?? []))
  expect(causesUnder({ changes: [rotated] })).toEqual(new Set(['outdated-copy', 'retired-issuer']))
  const rotation = { stage: 'overlap', path: 'cross-signed', cas: [rotated] }
  expect(causesUnder({ changes: [], rotation })).toEqual(new Set(['outdated-copy', 'csr-signer']))
  expect(causesUnder(undefined)).toEqual(new Set())

  rmSync(cp.path(ADMIN_CONF))
  const rows = nodeRows('cp', await inspectPki(node, 'control-plane'), [], new Date())
  expect(repairsFor(rows, statusOf([]))).toMatchObject([
    {
      row: { path: ADMIN_CONF, status: 'unreadable' },
      remedy: expect.stringContaining('kubeadm init phase kubeconfig admin'),
    },
  ])
})
