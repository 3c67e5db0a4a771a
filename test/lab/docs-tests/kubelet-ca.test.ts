import { X509Certificate } from 'node:crypto'
import { expect, onTestFinished, test } from 'vitest'
import { describePage } from '../../docs/page.js'
import { cli, scratch } from '../../support/cli.js'
import { host } from '../hosts.js'
import { startEmptyVault, vaultShell } from '../vault.js'

describePage('docs/kubelet-ca.md', (open) => {
  test('sets up Vault, which then signs for an AppRole', async () => {
    const vault = vaultShell({ VAULT_ADDR: 'http://127.0.0.1:8200', HOME: scratch() })
    onTestFinished(await startEmptyVault(vault, ['-dev']))
    const page = open(cli({ env: { ...vault.env, HOME: process.env.HOME } }))
    for (const start of ['vault secrets enable', 'vault patch', 'certlet pki init --vault', 'vault auth enable']) {
      await page.runBlock(start)
    }

    const worker = host(2)
    const bootstrap = `unset VAULT_TOKEN; certlet node bootstrap ${worker.name} --dir with-vault`
    const { exitCode, all } = await page.shell.run(bootstrap)
    expect(exitCode, all).toBe(0)
    const ca = new X509Certificate(await vault.sh('vault read -field=certificate kubelet-pki/cert/ca'))
    expect((await worker.served()).verify(ca.publicKey)).toBe(true)
  })
})
