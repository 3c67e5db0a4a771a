import { LiveVault } from '../../../core/authority/vault/live.js'
import { readBundle } from '../../../core/folder/ca-store.js'
import type { VaultSettings } from '../../../core/folder/model.js'
import { SECOND } from '../../../lib/duration.js'
import type { Ca, Source } from './source.js'

export async function vaultCa(vault: VaultSettings, dir: string | undefined, lifetimeMs = SECOND): Promise<Source<Ca>> {
  // Kubelets make P-256 keys.
  const wishes = { keyType: 'p256', certificateLifetimeMs: lifetimeMs } as const
  const live = await LiveVault.open(vault, wishes, (issuer) => (dir === undefined ? [issuer] : readBundle(dir)))
  return {
    async current() {
      await live.check()
      return live.signer
    },
  }
}
