import type { Prompter } from '../../lib/transport/prompt-clock.js'
import { keyToPem } from '../../lib/x509/keys.js'
import { readBundle, readChain, readSigningCa } from '../folder/ca-store.js'
import type { ClusterFolder } from '../folder/folder.js'
import { localAuthority, type Signer } from './authority.js'

/** Fails, with nothing changed, if the folder cannot sign now. */
export async function openSigner(
  folder: ClusterFolder,
  keyFile: string | undefined,
  prompter?: Prompter,
): Promise<Signer> {
  if (folder.settings.vault) {
    const { openVault } = await import('./vault/engine.js')
    return openVault(folder.settings.vault, folder.settings, () => readBundle(folder.dir))
  }
  const chain = readChain(folder.dir)
  const ca = await readSigningCa(folder.dir, keyFile, prompter)
  const keyPem = sharesKey(folder, ca.passphrase !== undefined) ? keyToPem(ca.key) : undefined
  return { authority: localAuthority(ca, chain), certificate: ca.certificate, keyPem }
}

/** A control plane stores the key unencrypted, so an encrypted key goes there only if certlet.yaml says so. */
export function sharesKey(folder: ClusterFolder, encrypted: boolean): boolean {
  return folder.settings.caKeyOnControlPlanes && (!encrypted || folder.hasExplicitSetting('caKeyOnControlPlanes'))
}
