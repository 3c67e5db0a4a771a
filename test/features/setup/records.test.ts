import { existsSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { ClusterFolder } from '../../../src/core/folder/folder.js'
import { openFolderOrNone } from '../../../src/features/setup/choose-folder.js'
import { planRecords } from '../../../src/features/setup/records.js'
import { base64 } from '../../support/api-server.js'
import { scratch } from '../../support/cli.js'
import { CA_EXTENSIONS, opensslCertificate } from '../../support/openssl.js'
import { inContext } from '../../support/signed-nodes.js'
import { SECRET, stockApi } from './scene.js'

const open = (dir, api, dryRun, work) =>
  inContext({ dir }, api, work, { dryRun, askCluster: false, folder: openFolderOrNone(dir) })
const plan = (dir, api) => open(dir, api, true, (context) => planRecords(context, { login: { user: 'ops' } }))

async function apply(dir, api, steps) {
  for (const step of steps) await open(dir, api, false, step.apply)
}

test('the plan makes no folder, and its steps keep to the cluster that it named', async () => {
  const [dir, api, other] = [join(scratch(), 'new'), await stockApi(), await stockApi('elsewhere')]
  const steps = await plan(dir, api)
  expect(existsSync(dir)).toBe(false)
  await expect(apply(dir, other, steps)).rejects.toMatchObject({ code: 'other-cluster' })
  await apply(dir, api, steps)
  expect(ClusterFolder.open(dir).nodes).toMatchObject([{ name: 'node-1', role: 'control-plane', user: 'ops' }])
  expect(await plan(dir, api)).toEqual([])
})

test("a lost folder gets the CA of the signer's Secret, unless the cluster trusts a second one", async () => {
  const [dir, api] = [join(scratch(), 'new'), await stockApi()]
  const [ca, second] = [1, 2].map((n) => opensslCertificate({ subject: `/CN=ca-${n}`, extensions: CA_EXTENSIONS }))
  const data = { 'tls.crt': base64(ca.pem), 'tls.key': base64(ca.key) }
  api.objects[SECRET] = { metadata: { name: 'certlet-ca' }, data }
  const published = { metadata: { name: 'kubelet-ca' }, data: { 'kubelet-ca.crt': ca.pem + second.pem } }
  api.objects['/api/v1/namespaces/kube-system/configmaps/kubelet-ca'] = published
  await expect(plan(dir, api)).rejects.toMatchObject({ code: 'no-cluster-folder' })
  published.data['kubelet-ca.crt'] = ca.pem
  await apply(dir, api, (await plan(dir, api)).slice(0, 1))
  expect(readFileSync(join(dir, 'pki/kubelet-ca.crt'), 'utf8')).toBe(ca.pem)
  expect(readFileSync(join(dir, 'pki/kubelet-ca.key'), 'utf8')).toBe(ca.key)
})
