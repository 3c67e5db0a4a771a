import { VaultEngine } from '../../../authority/vault/engine.js'
import { readBundle } from '../../../cluster/ca-store.js'
import type { VaultSettings } from '../../../cluster/model.js'
import { SECOND } from '../../../duration.js'
import { codeOf } from '../../../errors.js'
import type { Ca, Source } from './source.js'

const REOPEN_AFTER = 5 * SECOND

/** A role of Vault. After a failure it is examined anew, which picks up another issuer or a new token file. */
export async function vaultCa(vault: VaultSettings, dir: string | undefined, lifetimeMs = SECOND): Promise<Source<Ca>> {
  let failedAt: number | undefined
  const failed = (error: unknown): never => {
    // Wrong credentials are not tried again: Vault would lock the role out.
    if (codeOf(error) !== 'vault-login') failedAt ??= performance.now()
    throw error
  }
  const open = async (): Promise<Ca> => {
    // Kubelets make P-256 keys.
    const engine = await VaultEngine.open(vault, { keyType: 'p256', certificateLifetimeMs: lifetimeMs })
    const [certificate] = engine.chain
    const authority = engine.authority(dir === undefined ? [certificate] : readBundle(dir))
    return { certificate, authority: { issue: (order) => authority.issue(order).catch(failed) } }
  }
  let ca = open()
  await ca
  return {
    current() {
      if (failedAt !== undefined && performance.now() - failedAt >= REOPEN_AFTER) {
        failedAt = undefined
        ca = open().catch(failed)
      }
      return ca
    },
  }
}
