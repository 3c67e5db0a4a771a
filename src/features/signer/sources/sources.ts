import { join } from 'node:path'
import { LiveVault } from '../../../core/authority/vault/live.js'
import { readBundle } from '../../../core/folder/ca-store.js'
import { ClusterFolder } from '../../../core/folder/folder.js'
import type { VaultSettings } from '../../../core/folder/model.js'
import { STATE } from '../../../core/folder/storage/append-log.js'
import { canWrite } from '../../../core/folder/storage/durable.js'
import type { Signing } from '../../../core/service/certificate.js'
import { apiUnreachable } from '../../../core/service/cluster-access.js'
import { LiveFolder } from '../../../core/service/live-folder.js'
import { errorFields, type Log } from '../../../core/service/log.js'
import { SECOND, YEAR } from '../../../lib/duration.js'
import { CertletError, InputError } from '../../../lib/errors.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import { Informer } from '../../../lib/kube/informer.js'
import type { KubeObject } from '../../../lib/kube/object.js'
import { day, printable } from '../../../lib/text.js'
import { REPLACE_CA } from '../../../lib/x509/issue.js'
import type { SignerOptions } from '../flags.js'
import { configMapInventory, folderInventory, type Inventory } from './inventory.js'
import { type Ca, secretCa } from './secret-ca.js'

/** The signer's CA and inventory, which others change while it runs. */
export interface Sources {
  /** Throws while the inventory is damaged or stale, and then nothing is decided. */
  inventory(): Promise<Inventory>
  /** Throws while the CA is missing, damaged or stale. Undefined if the signer only approves. */
  signing: (() => Promise<Signing>) | undefined
  informers: Pick<Informer<unknown>, 'synced' | 'close'>[]
}

/** A value that is read from one Kubernetes object. */
interface Follower<Watched, T> {
  path: string
  /** The object's name in messages. */
  what: string
  /** Gets each version of the object, and undefined when it is deleted. */
  onChange(object: Watched | undefined): void
  current(): T
}

/** Throws for a problem on this machine or in Vault. Does not wait for Kubernetes. */
export async function openSources(options: SignerOptions, log: Log, tenantUid: () => string | undefined) {
  const { tenant, infra, namespace, dir, ca } = options
  const folder = dir === undefined ? undefined : ClusterFolder.open(dir)
  if (folder && ca.from !== 'approve-only' && ![folder.dir, join(folder.dir, STATE)].every(canWrite)) {
    const cause = `the ledger in ${printable(folder.dir)} cannot be written`
    throw new InputError('read-only-folder', cause, 'Let this user write there, or run with no folder and --ca-secret.')
  }
  const informers: Sources['informers'] = []
  const currentCa = await openCa()
  const inventory = folder ? folderInventory(folder) : watch(tenant, configMapInventory(log))
  return { inventory, signing: currentCa && (async () => signingWith(await currentCa())), informers }

  async function signingWith({ authority, certificate }: Ca): Promise<Signing> {
    if (certificate.notAfter < new Date())
      throw new CertletError('ca-expired', `the CA expired on ${day(certificate.notAfter)}`, REPLACE_CA)
    const lifetimeMs = options.lifetimeMs ?? (await inventory()).lifetimeMs ?? YEAR
    return { authority, certificate, lifetimeMs, ledger: folder?.ledger }
  }

  async function openCa(): Promise<(() => Promise<Ca>) | undefined> {
    if (ca.from === 'approve-only') return undefined
    if (ca.from === 'secret')
      return watch(infra, secretCa({ namespace, name: ca.name, infra: infra !== tenant }, tenantUid, log))
    if (ca.from === 'vault') return openVault(ca, dir, options.lifetimeMs ?? folder?.settings.certificateLifetimeMs)
    const live = await LiveFolder.open(ca.dir, ca)
    return async () => (await live.current()).signer
  }

  /** The returned function fails while the watch is stale, as it could miss a change. */
  function watch<Watched extends KubeObject, T>(client: KubeClient, follower: Follower<Watched, T>): () => Promise<T> {
    const { path, what, onChange, current } = follower
    // With this selector, a role that names only this object allows the list and the watch.
    const selected = path.replace(/\/([^/]+)$/, '?fieldSelector=metadata.name%3D$1')
    const informer = new Informer<Watched>(client, selected, {
      keep: (item) => (path.endsWith(`/${(item as Watched).metadata.name}`) ? (item as Watched) : undefined),
      onChange: (_key, object) => onChange(object),
      onError: (error) => log('warn', 'watch-failed', errorFields(error)),
    })
    informers.push(informer)
    return async () => {
      const stale = informer.staleReason()
      if (stale !== undefined) throw apiUnreachable(`cannot watch ${what}: ${stale}`)
      return current()
    }
  }
}

async function openVault(vault: VaultSettings, dir: string | undefined, lifetimeMs = SECOND) {
  // Kubelets make P-256 keys.
  const profile = { keyType: 'p256', certificateLifetimeMs: lifetimeMs } as const
  const live = await LiveVault.open(vault, profile, (issuer) => (dir === undefined ? [issuer] : readBundle(dir)))
  return () => live.check().then(() => live.signer)
}
