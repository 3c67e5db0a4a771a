import { createPrivateKey, X509Certificate } from 'node:crypto'
import { appendFileSync, cpSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { beforeAll, expect, test } from 'vitest'
import { openContext } from '../../../src/core/context/context.js'
import { readCaSecretLocations } from '../../../src/core/folder/ca-secret-locations.js'
import { ClusterFolder } from '../../../src/core/folder/folder.js'
import { readContents } from '../../../src/features/ca/backup/contents.js'
import { pushCa } from '../../../src/features/ca/push.js'
import { caSecretLag, refreshCaSecret } from '../../../src/features/signer/ca-secret.js'
import { makeCa } from '../../../src/lib/x509/issue.js'
import { keyToPem } from '../../../src/lib/x509/keys.js'
import { base64, failure, startApiServer } from '../../support/api-server.js'
import { cli, initialised, snapshot } from '../../support/cli.js'
import { newKey } from '../../support/kubelet-csr.js'

const SECRET = '/api/v1/namespaces/certlet-system/secrets/certlet-ca'
const held = ({ objects }, key, path = SECRET) => Buffer.from(objects[path].data[key], 'base64').toString()
const foreign = () => ({ metadata: { name: 'certlet-ca' }, data: { 'tls.crt': base64(makeCa(newKey()).pem) } })

let fresh: string
beforeAll(async () => {
  fresh = (await initialised()).dir
})

async function scene() {
  const [api, certlet] = [await startApiServer(), cli()]
  const { dir } = certlet
  cpSync(fresh, dir, { recursive: true })
  const kube = { kubeconfig: api.kubeconfig(), timeoutMs: 20_000 }
  const during = (work, options = {}) =>
    openContext({ dir, timeoutMs: 20_000, kube, askCluster: true, progress: { warn() {} }, ...options }, work)
  const push = ({ kube: named = kube, ...options } = {}, infra = undefined) =>
    during((run) => pushCa(run, { action: 'push', force: false, ...options }), {
      kube: named,
      infra,
      askCluster: false,
    }).then(({ json }) => json)
  /** As a rotation leaves the folder once the new CA signs. */
  const succeed = () => {
    const key = newKey()
    const { pem } = makeCa(key, { name: 'successor' })
    writeFileSync(join(dir, 'pki/kubelet-ca.crt'), pem + certlet.read('pki/kubelet-ca.crt'))
    writeFileSync(join(dir, 'pki/kubelet-ca.key'), keyToPem(key))
    return pem
  }
  return { api, certlet, dir, kube, during, push, succeed }
}

test('a dry run writes nothing, a push writes the pair, and neither shows the key', async () => {
  const { api, certlet, dir, kube, push } = await scene()
  const before = snapshot(dir)
  const planned = await certlet.run(['pki', 'push', '--dry-run', '--kubeconfig', kube.kubeconfig])
  expect(planned.stdout).toContain(
    `Would write the CA and its key to the Secret certlet-system/certlet-ca at ${api.url}`,
  )
  expect([snapshot(dir), api.objects]).toEqual([before, {}])

  const pushed = await certlet.ok(['pki', 'push', '--kubeconfig', kube.kubeconfig])
  expect(pushed).toMatchObject({ outcome: 'created', namespace: 'certlet-system', name: 'certlet-ca', dryRun: false })
  expect(api.objects[SECRET]).toMatchObject({
    type: 'kubernetes.io/tls',
    metadata: { annotations: { 'certlet.io/cluster': api.uid } },
  })
  expect(held(api, 'tls.crt')).toBe(certlet.read('pki/kubelet-ca.crt'))
  expect(new X509Certificate(held(api, 'tls.crt')).checkPrivateKey(createPrivateKey(held(api, 'tls.key')))).toBe(true)
  for (const secret of [held(api, 'tls.key').split('\n')[1], api.objects[SECRET].data['tls.key']]) {
    expect(JSON.stringify([planned.stdout, planned.stderr, pushed, snapshot(join(dir, 'state'))])).not.toContain(secret)
  }
  expect(readContents(dir).has('state/ca-secrets.json')).toBe(true)
  expect((await push()).outcome).toBe('unchanged')
  const other = { kubeconfig: (await startApiServer()).kubeconfig(), timeoutMs: 20_000 }
  await expect(push({ kube: other })).rejects.toMatchObject({ code: 'other-cluster' })
})

test("another's Secret is replaced or deleted only by force", async () => {
  const { api, dir, push } = await scene()
  for (const secret of [foreign(), { ...foreign(), data: { password: base64('x') } }]) {
    api.objects[SECRET] = structuredClone(secret)
    for (const action of ['push', 'delete'])
      await expect(push({ action })).rejects.toMatchObject({ code: 'foreign-ca' })
    expect([api.objects[SECRET], readCaSecretLocations(dir)]).toEqual([secret, []])
  }
  expect((await push({ force: true })).outcome).toBe('updated')
  expect((await push({ action: 'forget' })).outcome).toBe('forgotten')
  expect([SECRET in api.objects, readCaSecretLocations(dir)]).toEqual([true, []])
  await push()
  expect((await push({ action: 'delete' })).outcome).toBe('deleted')
  expect([api.objects, readCaSecretLocations(dir)]).toEqual([{}, []])
})

test('a remembered Secret follows the CA, but the key goes to no Secret that is not ours', async () => {
  const { api, during, push, succeed } = await scene()
  const refresh = (options) => during((run) => refreshCaSecret(run, undefined), options)
  expect([await refresh(), await during(caSecretLag)]).toEqual([[], undefined])
  await push()
  const [ours, pem] = [api.objects[SECRET], succeed()]
  expect(await during(caSecretLag)).toContain('does not hold the CA that signs now')
  expect(await refresh({ dryRun: true })).toEqual([expect.stringContaining('would get')])
  expect(await during(caSecretLag, { askCluster: false })).toContain('could not be read')
  for (const secret of [foreign(), undefined]) {
    api.objects[SECRET] = structuredClone(secret)
    expect(await refresh()).toEqual([expect.stringContaining('was not updated')])
    expect(api.objects[SECRET]).toEqual(secret)
  }
  api.objects[SECRET] = ours
  expect(await refresh()).toEqual([expect.stringContaining('now holds')])
  expect([held(api, 'tls.crt'), await refresh(), await during(caSecretLag)]).toEqual([pem, [], undefined])
})

test("a Secret of the infrastructure cluster stays there, and needs only its namespace's rights", async () => {
  const [{ api, during, push, succeed }, home] = [await scene(), await startApiServer()]
  const [infra, path] = [{ kubeconfig: home.kubeconfig() }, '/api/v1/namespaces/tenant-a/secrets/certlet-ca']
  await expect(push({}, infra)).rejects.toThrow('needs --namespace')
  await push({ namespace: 'tenant-a' }, infra)
  await expect(push()).rejects.toMatchObject({ hint: expect.stringContaining('--infra-kubeconfig') })
  const pem = succeed()
  await during((run) => refreshCaSecret(run, undefined), { infra })
  expect([held(home, 'tls.crt', path), api.objects]).toEqual([pem, {}])
  expect(home.requests.filter((request) => !request.path.includes('/tenant-a/secrets'))).toEqual([])
})

test('what cannot be pushed is refused, with the next step', async () => {
  const { api, dir, push } = await scene()
  await expect(push({ name: '../x' })).rejects.toMatchObject({ code: 'bad-flag' })
  api.intercept = ({ method }) => (method === 'POST' ? failure(404) : undefined)
  await expect(push()).rejects.toMatchObject({ code: 'no-namespace' })
  await ClusterFolder.open(dir).setSetting('vault', { mount: 'pki', role: 'kubelet' })
  await expect(push()).rejects.toMatchObject({ code: 'key-in-vault' })
  appendFileSync(join(dir, 'state/ca-secrets.json'), '{"version": 2}')
  await expect(push()).rejects.toMatchObject({ code: 'newer-format' })
})
