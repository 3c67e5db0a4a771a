import { join } from 'node:path'
import { LiveVault } from '../../../core/authority/vault/live.js'
import { readBundle } from '../../../core/folder/ca-store.js'
import { ClusterFolder } from '../../../core/folder/folder.js'
import type { LedgerEntry, VaultSettings } from '../../../core/folder/model.js'
import { STATE } from '../../../core/folder/storage/append-log.js'
import { canWrite } from '../../../core/folder/storage/durable.js'
import { LiveFolder } from '../../../core/service/live-folder.js'
import type { Log } from '../../../core/service/log.js'
import type { Signing } from '../../../core/service/own-certificate.js'
import { SECOND, YEAR } from '../../../lib/duration.js'
import { CertletError, InputError } from '../../../lib/errors.js'
import { day, printable } from '../../../lib/text.js'
import { REPLACE_CA } from '../../../lib/x509/issue.js'
import type { SignerOptions } from '../flags.js'
import { configMapInventory, folderInventory, type Inventory } from './inventory.js'
import { type Ca, secretCa } from './secret-ca.js'
import type { Source } from './source.js'

export interface Sources {
  /** Throws while the inventory is damaged or stale, and then nothing is decided. */
  inventory(): Promise<Inventory>
  /** Undefined if the signer only approves. */
  signing: (() => Promise<Signing>) | undefined
  synced: Promise<unknown>
  close(): void
}

/** Opens the CA and the inventory. Throws for a problem on this machine or in Vault. Does not wait for Kubernetes. */
export async function openSources(
  options: SignerOptions,
  log: Log,
  tenantUid: () => string | undefined,
): Promise<Sources> {
  const { tenant, dir } = options
  const folder = dir === undefined ? undefined : ClusterFolder.open(dir)
  if (folder && options.ca.from !== 'approve-only' && ![folder.dir, join(folder.dir, STATE)].every(canWrite)) {
    const cause = `the ledger in ${printable(folder.dir)} cannot be written`
    throw new InputError('read-only-folder', cause, 'Let this user write there, or run with no folder and --ca-secret.')
  }
  const ca = await openCa()
  const inventory = folder ? folderInventory(folder) : configMapInventory(tenant, log)
  const ledger = folder && { record: (entry: LedgerEntry) => folder.ledger.record(entry) }
  const signing = async (source: Source<Ca>): Promise<Signing> => {
    const { authority, certificate } = await source.current()
    if (certificate.notAfter < new Date()) {
      throw new CertletError('ca-expired', `the CA expired on ${day(certificate.notAfter)}`, REPLACE_CA)
    }
    const lifetimeMs = options.lifetimeMs ?? (await inventory.current()).lifetimeMs ?? YEAR
    return { authority, certificate, lifetimeMs, ...ledger }
  }
  return {
    inventory: () => inventory.current(),
    signing: ca && (() => signing(ca)),
    synced: Promise.all([ca?.synced, inventory.synced]),
    close() {
      ca?.close?.()
      inventory.close?.()
    },
  }

  async function openCa(): Promise<Source<Ca> | undefined> {
    const { ca, infra, namespace, lifetimeMs } = options
    switch (ca.from) {
      case 'approve-only':
        return undefined
      case 'secret':
        return secretCa(infra, { namespace, name: ca.name, infra: infra !== tenant }, tenantUid, log)
      case 'vault':
        return openVault(ca, folder?.dir, lifetimeMs ?? folder?.settings.certificateLifetimeMs)
      case 'folder': {
        const live = await LiveFolder.open(ca.dir, ca)
        return { current: async () => (await live.current()).signer }
      }
    }
  }
}

async function openVault(vault: VaultSettings, dir: string | undefined, lifetimeMs = SECOND): Promise<Source<Ca>> {
  // Kubelets make P-256 keys.
  const profile = { keyType: 'p256', certificateLifetimeMs: lifetimeMs } as const
  const live = await LiveVault.open(vault, profile, (issuer) => (dir === undefined ? [issuer] : readBundle(dir)))
  return { current: () => live.check().then(() => live.signer) }
}
