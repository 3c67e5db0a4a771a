import { existsSync } from 'node:fs'
import { dirname } from 'node:path'
import { caCertificatePath, caKeyPath, readBundle } from '../../core/folder/ca-store.js'
import { refuseLossyRewrite } from '../../core/folder/config/config-file.js'
import { toSettings } from '../../core/folder/config/schema.js'
import { parseMountAndRole } from '../../core/folder/config/values.js'
import { ClusterFolder } from '../../core/folder/folder.js'
import { withFolderLock } from '../../core/folder/lock/folder-lock.js'
import { scaffoldFolder } from '../../core/folder/scaffold.js'
import { makeFolder, writeDurably } from '../../core/folder/storage/durable.js'
import { printable } from '../../lib/text.js'
import type { InitResult } from './init.js'
import { openIfPresent } from './update-files.js'

/** Makes a role of Vault's PKI engine the folder's issuer. A CA that the folder has is kept, so it must be Vault's. */
export async function initWithVault(dir: string, mountAndRole: string): Promise<InitResult> {
  const vault = parseMountAndRole(mountAndRole)
  const settings = openIfPresent(dir)?.settings ?? toSettings(undefined)
  const { VaultEngine } = await import('../../core/authority/vault/engine.js')
  const engine = await VaultEngine.open(vault, settings)
  // Trust only the issuer: with a company's root in the bundle, any server of that company could pass for a kubelet.
  const [certificate] = engine.chain
  const path = caCertificatePath(dir)
  makeFolder(dirname(path))
  return withFolderLock(dir, async () => {
    const created = !existsSync(path)
    if (created) refuseLossyRewrite(dir)
    else engine.refuseOtherCa(readBundle(dir))
    scaffoldFolder(dir)
    // The certificate comes first, so that a plain pki init after a crash makes no CA of its own.
    if (created) writeDurably(path, certificate.pem)
    const folder = ClusterFolder.open(dir)
    await folder.setSetting('vault', vault)
    const notices = [`Vault signs, with the role ${vault.mount}/${vault.role}. Control planes get no CA key.`]
    if (existsSync(caKeyPath(dir))) notices.push(`${printable(caKeyPath(dir))} is no longer used. Move it away.`)
    const noKey = { hasKey: false, encrypted: false, keyOnControlPlanes: false }
    return { certificate, created, ...noKey, notices, nodes: folder.nodes.length }
  })
}
