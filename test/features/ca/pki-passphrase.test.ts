import { createPrivateKey, X509Certificate } from 'node:crypto'
import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test, vi } from 'vitest'
import { readSigningCa } from '../../../src/core/folder/ca-store.js'
import { ClusterFolder } from '../../../src/core/folder/folder.js'
import { initPki } from '../../../src/features/ca/init.js'
import { cli, scratch, snapshot } from '../../support/cli.js'
import { cluster, nodeHas, onNode, setSettings } from '../../support/cluster.js'
import { openssl } from '../../support/openssl.js'

const KEY = 'pki/kubelet-ca.key'
const env = { CERTLET_PASSPHRASE: 'öffne-鍵' }
const typing = (...answers) => ({ secret: vi.fn(async () => answers.shift()) })
vi.stubEnv('CERTLET_PASSPHRASE', '')

test('openssl reads an encrypted key, whose passphrase an import can change', async () => {
  const certlet = cli()
  expect(await certlet.json('pki init --encrypt')).toMatchObject({ exitCode: 2, error: { code: 'passphrase-needed' } })
  expect(snapshot(certlet.dir)).toEqual({})
  expect(await certlet.ok('pki init --encrypt', env)).toMatchObject({ encrypted: true, keyOnControlPlanes: false })
  const open = (passphrase) => openssl(`pkey -in key -passin pass:${passphrase}`, { key: certlet.read(KEY) })
  const key = open(env.CERTLET_PASSPHRASE)
  expect(new X509Certificate(certlet.read('pki/kubelet-ca.crt')).checkPrivateKey(createPrivateKey(key))).toBe(true)
  const structure = openssl('asn1parse -in key', { key: certlet.read(KEY) })
  expect(structure).toMatch(/PBKDF2.*:0927C0.*hmacWithSHA256.*aes-256-cbc/s)
  expect(await certlet.ok('pki show')).toMatchObject({ keyStatus: 'encrypted', problems: [] })

  const change = { CERTLET_IMPORT_PASSPHRASE: env.CERTLET_PASSPHRASE, CERTLET_PASSPHRASE: 'another' }
  await certlet.ok(`pki import --encrypt ${KEY}`, change)
  expect(open('another')).toBe(key)
})

test('a new passphrase is asked twice, and a known one until it is right and then no more', async () => {
  const dir = scratch()
  const init = (prompter) => initPki({ dir, encrypt: true, prompter })
  await expect(init(typing('one', 'two'))).rejects.toMatchObject({ code: 'passphrases-differ' })
  await expect(init(typing(''))).rejects.toMatchObject({ code: 'bad-passphrase' })
  expect(snapshot(dir)).toEqual({})
  await init(typing('typed', 'typed'))
  const prompter = typing('typo', 'typed')
  for (const _ of [1, 2]) expect(await readSigningCa(dir, undefined, prompter)).toMatchObject({ passphrase: 'typed' })
  expect(prompter.secret).toHaveBeenCalledTimes(2)
})

test('an encrypted key is opened before a node is touched, and reaches it only on request', async () => {
  const { node, certlet, line } = await cluster()
  await certlet.ok('pki init --encrypt', env)
  setSettings(certlet, '{}')
  const bootstrap = line(node, '--role control-plane')
  const refused = await certlet.json(bootstrap, { CERTLET_PASSPHRASE: 'wrong' })
  expect([refused.exitCode, refused.error.code, node.commands]).toEqual([2, 'wrong-passphrase', 0])
  await certlet.ok(bootstrap, env)
  expect(nodeHas(node, 'kubelet-ca.key')).toBe(false)

  await certlet.ok('pki init --key-on-control-planes')
  await certlet.ok(bootstrap, env)
  expect(readFileSync(onNode(node, 'kubelet-ca.key'), 'utf8')).toContain('BEGIN PRIVATE KEY')
  for (const command of ['node edit node-1 --role worker', 'node remove node-1 --restore']) {
    expect((await certlet.json(command, { CERTLET_PASSPHRASE: 'wrong' })).error.code).toBe('last-ca-key')
  }
  expect(nodeHas(node, 'kubelet-ca.key')).toBe(true)
  await certlet.ok('node edit node-1 --role worker', env)
  expect(nodeHas(node, 'kubelet-ca.key')).toBe(false)
})

test.each([
  ['settings:\n  # why\n\nnodes: []\n', 'settings:\n  caKeyOnControlPlanes: false\n  # why\n\nnodes: []\n'],
  ['settings:\r\n    caKeyOnControlPlanes: yes # why\r\n', 'settings:\r\n    caKeyOnControlPlanes: false # why\r\n'],
  ['settings: {keyType: p384} # why\n', 'settings: {keyType: p384, caKeyOnControlPlanes: false} # why\n'],
  ['nodes: [] # why', 'nodes: [] # why\nsettings:\n  caKeyOnControlPlanes: false\n'],
])('a setting is written into %j with its comments kept', async (before, after) => {
  const dir = scratch()
  const head = before.includes('\r') ? 'version: 1\r\n' : 'version: 1\n'
  writeFileSync(join(dir, 'certlet.yaml'), head + before)
  await ClusterFolder.open(dir).setSetting('caKeyOnControlPlanes', false)
  expect(snapshot(dir)['certlet.yaml']).toBe(head + after)
})
