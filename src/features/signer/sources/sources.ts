import { accessSync, constants, existsSync } from 'node:fs'
import { join } from 'node:path'
import { ClusterFolder } from '../../../core/folder/folder.js'
import type { LedgerEntry, VaultSettings } from '../../../core/folder/model.js'
import { STATE } from '../../../core/folder/storage/append-log.js'
import { type KeySource, LiveFolder } from '../../../core/service/live-folder.js'
import type { Log } from '../../../core/service/log.js'
import type { Signing } from '../../../core/service/own-certificate.js'
import { YEAR } from '../../../lib/duration.js'
import { CertletError, codeOf, InputError } from '../../../lib/errors.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import { day, printable } from '../../../lib/text.js'
import { REPLACE_CA } from '../../../lib/x509/issue.js'
import { folderInventory } from './folder-inventory.js'
import { mirrorInventory } from './mirror-inventory.js'
import { secretCa } from './secret-ca.js'
import type { Ca, Inventory, Source } from './source.js'
import { vaultCa } from './vault-ca.js'

export type CaChoice =
  | ({ from: 'folder'; dir: string } & KeySource)
  | { from: 'secret'; name: string }
  | ({ from: 'vault' } & VaultSettings)
  | { from: 'approve-only' }

export interface SourceOptions {
  tenant: KubeClient
  /** Holds the Lease and the Secret. */
  home: KubeClient
  namespace: string
  /** Undefined: there is no cluster folder. */
  dir: string | undefined
  ca: CaChoice
  lifetimeMs: number | undefined
  log: Log
}

export interface Sources {
  inventory(): Promise<Inventory>
  /** Undefined: approve only. */
  signing: (() => Promise<Signing>) | undefined
  synced: Promise<unknown>
  close(): void
}

/** Throws for what is wrong on this machine or in Vault. It does not wait for Kubernetes. */
export async function openSources(options: SourceOptions, cluster: () => string | undefined): Promise<Sources> {
  const { tenant, dir, log } = options
  const folder = dir === undefined ? undefined : ClusterFolder.open(dir)
  if (folder && options.ca.from !== 'approve-only') refuseReadOnly(folder.dir)
  const ca = await openCa(options, folder, cluster)
  const inventory = folder ? folderInventory(folder) : mirrorInventory(tenant, log)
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
}

async function openCa(
  { ca, tenant, home, namespace, lifetimeMs, log }: SourceOptions,
  folder: ClusterFolder | undefined,
  cluster: () => string | undefined,
): Promise<Source<Ca> | undefined> {
  switch (ca.from) {
    case 'approve-only':
      return undefined
    case 'secret':
      return secretCa(home, { namespace, name: ca.name, infra: home !== tenant }, cluster, log)
    case 'vault':
      return vaultCa(ca, folder?.dir, lifetimeMs ?? folder?.settings.certificateLifetimeMs)
    case 'folder': {
      const live = await LiveFolder.open(ca.dir, ca)
      return { current: async () => (await live.current()).signer }
    }
  }
}

function refuseReadOnly(dir: string): void {
  try {
    for (const path of [dir, join(dir, STATE)].filter(existsSync)) accessSync(path, constants.W_OK)
  } catch (error) {
    const cause = `the ledger in ${printable(dir)} cannot be written (${codeOf(error)})`
    throw new InputError('read-only-folder', cause, 'Let this user write there, or run with no folder and --ca-secret.')
  }
}
