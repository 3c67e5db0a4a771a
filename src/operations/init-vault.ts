import { existsSync, mkdirSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { caCertificatePath, caKeyPath, readBundle } from '../cluster/ca-store.js'
import { CONFIG, refuseLossyRewrite } from '../cluster/config-file.js'
import { writeDurably, writeFailure } from '../cluster/durable.js'
import { ClusterFolder } from '../cluster/folder.js'
import { withFolderLock } from '../cluster/lock.js'
import type { VaultSettings } from '../cluster/model.js'
import { scaffoldFolder } from '../cluster/scaffold.js'
import { toSettings } from '../cluster/schema.js'
import { parseVaultMount, parseVaultRole } from '../cluster/values.js'
import { InputError } from '../errors.js'
import { printable, quoted } from '../text.js'
import type { Initialised } from './init.js'

/** Makes a role of Vault's PKI engine the folder's issuer. A CA that the folder has is kept, so it must be Vault's. */
export async function initWithVault(dir: string, mountAndRole: string): Promise<Initialised> {
  const vault = parseMountAndRole(mountAndRole)
  const settings = existsSync(join(dir, CONFIG)) ? ClusterFolder.open(dir).settings : toSettings(undefined)
  const { VaultEngine } = await import('../authority/vault/engine.js')
  const engine = await VaultEngine.open(vault, settings)
  // The issuer alone: with a company's root in the bundle, any server of that company could pass for a kubelet.
  const [certificate] = engine.chain
  const path = caCertificatePath(dir)
  try {
    mkdirSync(dirname(path), { recursive: true })
  } catch (error) {
    throw writeFailure(dir, error)
  }
  return withFolderLock(dir, async () => {
    const created = !existsSync(path)
    if (!created) engine.refuseOtherCa(readBundle(dir))
    if (created) refuseLossyRewrite(dir)
    scaffoldFolder(dir)
    // The certificate first: a plain pki init after a crash then makes no CA of its own.
    if (created) writeDurably(path, certificate.pem)
    const folder = ClusterFolder.open(dir)
    await folder.setSetting('vault', vault)
    const notices = [`Vault signs, with the role ${vault.mount}/${vault.role}. Control planes get no CA key.`]
    if (existsSync(caKeyPath(dir))) notices.push(`${printable(caKeyPath(dir))} is no longer used. Move it away.`)
    return {
      certificate,
      created,
      hasKey: false,
      encrypted: false,
      keyOnControlPlanes: false,
      notices,
      nodes: folder.nodes.length,
    }
  })
}

/** A mount may have slashes of its own. */
export function parseMountAndRole(text: string): VaultSettings {
  const [, mount, role] = /^(.+)\/([^/]+)$/.exec(text.trim()) ?? []
  if (mount && role) return { mount: parseVaultMount(mount, 'the mount'), role: parseVaultRole(role, 'the role') }
  throw new InputError('bad-flag', `--vault ${quoted(text)} is not MOUNT/ROLE`, 'Write it like kubelet-pki/kubelet.')
}
