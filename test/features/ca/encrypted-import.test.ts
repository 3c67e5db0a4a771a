import { createPrivateKey } from 'node:crypto'
import { rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { cli, scratch } from '../../support/cli.js'
import { cluster, nodeHas } from '../../support/cluster.js'
import { CA_EXTENSIONS, openssl, opensslCertificate } from '../../support/openssl.js'

const KEY = 'pki/kubelet-ca.key'
const ca = opensslCertificate({ subject: '/CN=ours', extensions: CA_EXTENSIONS })
const file = join(scratch(), 'ca.pem')
writeFileSync(file, ca.pem + openssl('pkcs8 -topk8 -passout pass:theirs -in key', { key: ca.key }))
const opensWith = (key, passphrase) => createPrivateKey({ key, passphrase }).equals(createPrivateKey(ca.key))

test('a key that comes encrypted keeps its passphrase, and stays off control planes', async () => {
  const { certlet, node, line } = await cluster()
  rmSync(join(certlet.dir, 'pki'), { recursive: true })
  const imported = await certlet.ok(`pki import ${file}`, { CERTLET_IMPORT_PASSPHRASE: 'theirs' })
  expect(imported).toMatchObject({ encrypted: true, keyOnControlPlanes: false })
  expect(certlet.read(KEY)).toContain('BEGIN ENCRYPTED PRIVATE KEY')
  expect(opensWith(certlet.read(KEY), 'theirs')).toBe(true)
  await certlet.ok(line(node, '--role control-plane'), { CERTLET_PASSPHRASE: 'theirs' })
  expect(nodeHas(node, 'kubelet-ca.key')).toBe(false)
})

test('it takes the passphrase that later commands will use, or on request none', async () => {
  const [own, plain] = [cli(), cli()]
  const env = { CERTLET_IMPORT_PASSPHRASE: 'theirs', CERTLET_PASSPHRASE: 'ours' }
  await own.ok(`pki import ${file}`, env)
  expect([own.read(KEY).includes('ENCRYPTED'), opensWith(own.read(KEY), 'ours')]).toEqual([true, true])
  expect(await plain.ok(`pki import ${file} --no-encrypt`, env)).toMatchObject({ keyOnControlPlanes: true })
  expect(plain.read(KEY)).toBe(ca.key)
})
