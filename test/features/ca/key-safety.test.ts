import { createPrivateKey } from 'node:crypto'
import { existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test, vi } from 'vitest'
import { caWarnings, readBundle, readCaKey } from '../../../src/core/folder/ca-store.js'
import { ClusterFolder } from '../../../src/core/folder/folder.js'
import { backUp } from '../../../src/features/ca/backup/backup.js'
import { exportBundle } from '../../../src/features/ca/export.js'
import { importCa } from '../../../src/features/ca/import.js'
import { readCaFiles } from '../../../src/features/ca/import-source.js'
import { initPki } from '../../../src/features/ca/init.js'
import { planCaFiles } from '../../../src/features/kubelet-certs/ca-sync.js'
import { parseCertificates } from '../../../src/lib/x509/certificate.js'
import { cli, scratch } from '../../support/cli.js'
import { CA_EXTENSIONS, openssl, opensslCertificate } from '../../support/openssl.js'
import { backupOf, fileEntry, PASSPHRASE, quickBackUp } from './backups.js'

const [CRT, KEY] = ['pki/kubelet-ca.crt', 'pki/kubelet-ca.key']
const makeCa = (subject, more) => opensslCertificate({ subject, extensions: CA_EXTENSIONS, ...more })
const [ca, other] = [makeCa('/CN=ours'), makeCa('/CN=kubernetes')]
vi.stubEnv('KUBECONFIG', join(scratch(), 'absent'))

function saved(content) {
  const path = join(scratch(), 'file')
  writeFileSync(path, content)
  return path
}

function folderOf({ pem, key }) {
  const dir = scratch()
  mkdirSync(join(dir, 'pki'))
  writeFileSync(join(dir, CRT), pem)
  if (key) writeFileSync(join(dir, KEY), key, { mode: 0o600 })
  return dir
}

const importInto = async (dir, options) =>
  importCa(await readCaFiles([saved(ca.pem + ca.key)], undefined), { dir, encrypt: false, kube: {}, ...options })

test('once Vault signs, a node gives up the CA key only if the folder has a copy', () => {
  const [[held], [later]] = [ca, other].map(({ pem }) => parseCertificates(pem))
  const planned = (dir, bundle) => {
    const cas = { bundle, clusterCas: [], everHad: () => true, isBehind: () => false, keyStatusOf: () => undefined }
    const facts = { hasKey: true, publicKey: held.publicKey, bundle: [held], apiBundle: bundle }
    const run = { folder: { dir, settings: { vault: {} } }, cas }
    return planCaFiles(run, { spec: { role: 'control-plane' } }, facts, undefined)
  }
  expect(planned(scratch(), [held])).toMatchObject({ plan: [], warnings: [expect.stringContaining('no other copy')] })
  expect(planned(scratch(), [later]).plan[0]).toContain('aside')
  expect(planned(folderOf(ca), [held]).plan).toEqual(['take the CA key back'])
})

test('an import says that an encrypted key stays, and --encrypt replaces it', async () => {
  const dir = folderOf(ca)
  vi.stubEnv('CERTLET_PASSPHRASE', 'forgotten')
  await initPki({ dir, encrypt: true })
  vi.stubEnv('CERTLET_PASSPHRASE', 'new')
  expect((await importInto(dir)).notices.join()).toMatch(/encrypted pki\/kubelet-ca.key stays.*--encrypt/)
  await importInto(dir, { encrypt: true })
  expect((await readCaKey(dir, undefined)).passphrase).toBe('new')
})

test('with --ca-key-file, an imported key must be the same one, and is not stored', async () => {
  const dir = scratch()
  await expect(importInto(dir, { keyFile: saved(other.key) })).rejects.toMatchObject({ code: 'ca-key-mismatch' })
  await importInto(dir, { keyFile: saved(ca.key) })
  expect([CRT, KEY].map((path) => existsSync(join(dir, path)))).toEqual([true, false])
})

test('a backup replaces another only if no key is lost', async () => {
  const file = await backupOf([fileEntry(CRT, ca.pem), fileEntry(KEY, ca.key)])
  const before = readFileSync(file)
  const replace = (from, passphrase = PASSPHRASE) =>
    quickBackUp(folderOf(from), file, { force: true, withoutKey: true, passphrase: async () => passphrase })
  for (const args of [[{ pem: ca.pem }], [other], [other, 'wrong']])
    await expect(replace(...args)).rejects.toMatchObject({ code: 'bad-output' })
  expect(readFileSync(file)).toEqual(before)
  expect(await replace({ ...ca, key: ca.key.replaceAll('\n', '\r\n') })).toMatchObject({ hasKey: true })
})

test('an export overwrites no binary key and no backup, but does its own trust store', async () => {
  const store = saved('')
  openssl(`pkcs12 -export -in pem -inkey key -passout pass:secret -out ${store}`, { pem: ca.pem, key: ca.key })
  const der = saved(createPrivateKey(ca.key).export({ type: 'pkcs8', format: 'der' }))
  const write = (output, from = ca) => exportBundle({ dir: folderOf(from), format: 'pkcs12', output, force: true })
  for (const output of [store, der, await backupOf([])])
    expect(() => write(output)).toThrow(expect.objectContaining({ code: 'bad-output' }))
  const own = saved('')
  write(own)
  expect(write(own, other).bytes).toEqual(readFileSync(own))
})

test("pki init keeps the key of the cluster's CA, or of a company's, off control planes", async () => {
  const adopt = (from) => initPki({ dir: folderOf(from) })
  const { keyOnControlPlanes, notices } = await adopt(other)
  expect([keyOnControlPlanes, notices[0]]).toEqual([false, expect.stringContaining("cluster's own CA")])
  expect(await adopt(makeCa('/CN=issuing', { issuer: ca }))).toMatchObject({ keyOnControlPlanes: false })
  expect(await adopt(ca)).toMatchObject({ keyOnControlPlanes: true })
})

test('a key given as an argument is not echoed', async () => {
  const result = await cli().json(['pki', 'import', 'a.crt', ca.key])
  expect(result.exitCode).toBe(2)
  expect(JSON.stringify(result)).not.toContain(ca.key.split('\n')[1])
})

test('a key in the certificate file is warned of', () => {
  const dir = folderOf({ pem: ca.pem + ca.key })
  expect(caWarnings(dir, readBundle(dir)[0], 0)).toEqual([expect.stringContaining('holds a private key')])
})

test('while the certificate is awaited, pki backup says to copy the key', async () => {
  const dir = scratch()
  await initPki({ dir, csr: true })
  await expect(backUp({ dir })).rejects.toMatchObject({ code: 'ca-awaited', hint: expect.stringContaining(KEY) })
})

test("pki init makes no CA in a folder that has lost Vault's certificate", async () => {
  const dir = folderOf({ pem: ca.pem })
  await initPki({ dir })
  await ClusterFolder.open(dir).setSetting('vault', { mount: 'pki', role: 'kubelet' })
  rmSync(join(dir, CRT))
  await expect(initPki({ dir })).rejects.toMatchObject({ hint: expect.stringContaining('--vault pki/kubelet') })
  expect(existsSync(join(dir, KEY))).toBe(false)
})
