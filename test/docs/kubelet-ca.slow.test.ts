import { X509Certificate } from 'node:crypto'
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { cli } from '../support/cli.js'
import { cluster } from '../support/cluster.js'
import { CA_EXTENSIONS, openssl, opensslCertificate } from '../support/openssl.js'
import { describePage } from './page.js'

const [CA, KEY] = ['pki/kubelet-ca.crt', 'pki/kubelet-ca.key']
const newCa = (name) => opensslCertificate({ subject: `/CN=${name}`, extensions: CA_EXTENSIONS, days: 3650 })

describePage('docs/kubelet-ca.md', (open) => {
  test('imports a CA, and has a company CA sign one', async () => {
    const certlet = cli()
    const page = open(certlet)
    const put = (name, text) => writeFileSync(join(certlet.dir, name), text)
    const { pem, key } = newCa('company')
    put('ca.crt', pem)
    put('ca.key', key)
    await page.run('certlet pki import ca.crt')
    expect(certlet.read(`imported/${CA}`)).toBe(pem)

    await page.run('certlet pki init --csr')
    const request = certlet.read('company/pki/kubelet-ca.csr')
    put('signed.crt', openssl('x509 -req -in request -CA pem -CAkey key -copy_extensions copy', { request, pem, key }))
    put('chain.pem', pem)
    await page.run('certlet pki import signed.crt')
    expect(new X509Certificate(certlet.read(`company/${CA}`)).issuer).toBe('CN=company')
    const { stdout: renewal } = await page.run('openssl x509 -x509toreq')
    expect(openssl('req -noout -text -in renewal', { renewal })).toContain('CA:TRUE')
  })

  test('makes a CA, encrypts its key, and restores it from a backup', async () => {
    const certlet = cli({ env: { CERTLET_PASSPHRASE: 'the first passphrase' } })
    const page = open(certlet)
    await page.runBlock('certlet pki init')
    await page.run('certlet pki init --encrypt')
    const env = { CERTLET_IMPORT_PASSPHRASE: 'the first passphrase', CERTLET_PASSPHRASE: 'second' }
    await page.run('certlet pki import --encrypt', { env })
    expect(certlet.read(KEY)).toContain('ENCRYPTED')
    expect(openssl('pkey -in key -passin pass:second', { key: certlet.read(KEY) })).toContain('PRIVATE KEY')

    await page.runBlock('certlet pki backup')
    expect(certlet.read(`restored/${KEY}`)).toBe(certlet.read(KEY))
  })

  test('recovers the CA from a control plane, and replaces it', async () => {
    const { certlet, node, join: bootstrap } = await cluster()
    await bootstrap(node, '--role control-plane')
    const page = open(certlet, { 'cp-1 --user ops': node.name })
    const old = certlet.read(KEY)
    await page.run('certlet pki import --from-node')
    expect(certlet.read(`recovered/${KEY}`)).toBe(old)
    expect((await page.run('certlet node remove-secrets')).stdout).toContain('No machine has leftover secrets')

    await page.runBlock('certlet pki rotate')
    expect(certlet.read(KEY)).not.toBe(old)
    expect((await node.served()).verify(new X509Certificate(certlet.read(CA)).publicKey)).toBe(true)
  })
})
