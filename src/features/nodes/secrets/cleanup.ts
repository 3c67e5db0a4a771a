// Every command that removes secrets from a machine does so through this file.
import type { Context } from '../../../core/context/context.js'
import { CONCURRENCY } from '../../../core/context/node-connections.js'
import type { ClusterFolder } from '../../../core/folder/folder.js'
import {
  holdsSecrets,
  isSameMachine,
  readLeftSecrets,
  recordLeftSecrets,
  type SecretHolder,
} from '../../../core/folder/left-secrets.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import { inParallel } from '../../../core/rollout/limits.js'
import type { Waits } from '../../../core/rollout/node-task.js'
import { asCertletError, CertletError } from '../../../lib/errors.js'
import { type SerialQueue, serialQueue } from '../../../lib/serial-queue.js'
import { loadProxyRemoval } from '../../proxy/index.js'
import { findCaKeys, removeCaKeys } from './ca-keys.js'
import { describeSecrets, mayHoldUnrecorded, REMOVE_SECRETS, secretsToRemove, trustedKeyIds } from './records.js'

export interface CleanupOptions extends Waits {
  caKeyFile: string | undefined
}

export const NO_WAITS: Waits = { settleMs: 0, readyTimeoutMs: 0 }

interface MachineOptions extends CleanupOptions {
  /** Removing the proxy's password restarts the kubelet, so machines take turns. */
  restarts: SerialQueue
  /** Set if the machine's pkiDir is a guess, so that finding no key there proves nothing. */
  mustFindKey?: boolean
  /** Search for the proxy's password even if no record lists it. */
  searchPassword?: boolean
}

interface Cleanup {
  /** The machine, with the secrets that it may still hold. */
  remaining: SecretHolder
  /** Set if any remain. */
  error: CertletError | undefined
  /** Sentences without their subject, which is the machine. */
  notices: string[]
}

/** Never throws. Searches for CA keys even if none is recorded, since no record lists backups of replaced keys. */
export async function removeSecretsFrom(
  context: Context,
  holder: SecretHolder,
  options: MachineOptions,
): Promise<Cleanup> {
  const { folder } = context
  const remaining = { ...holder }
  const notices: string[] = []
  let error: CertletError | undefined
  const keepFirstError = (thrown: unknown): void => {
    error ??= asCertletError(thrown)
  }
  const removeKeys = async (node: RemoteNode): Promise<void> => {
    const files = await findCaKeys(context.cas, node)
    if (files.length === 0 && remaining.caKeys.length > 0 && options.mustFindKey)
      throw new CertletError('no-ca-key', `there is no CA key in ${node.settings.pkiDir}`, 'See --pki-dir.')
    if (files.length > 0 && remaining.caKeys.length === 0) remaining.caKeys = trustedKeyIds(folder.dir)
    notices.push(...(await removeCaKeys(context, node, files, options)))
    remaining.caKeys = []
  }
  const removePassword = async (node: RemoteNode): Promise<void> => {
    const { holdsProxyPassword, takeProxyPasswordBack } = await loadProxyRemoval()
    remaining.proxyPassword = await holdsProxyPassword(node)
    if (!remaining.proxyPassword) return
    const steps = await options.restarts(() => takeProxyPasswordBack(context, node, options))
    if (steps.length > 0) notices.push('no longer has its proxy settings, as they held the password')
    remaining.proxyPassword = false
  }
  const work = async (node: RemoteNode): Promise<void> => {
    // An entry that certlet never logged in to may be a second address of a node that stays.
    const isOtherNode = () => folder.nodes.some(({ name }) => folder.state.get(name).pin === node.transport.identity)
    if (holder.pin === undefined && !holdsSecrets(holder) && isOtherNode()) return
    await removeKeys(node).catch(keepFirstError)
    if (remaining.proxyPassword || options.searchPassword) await removePassword(node)
  }
  if (context.interrupt.aborted) error = new CertletError('interrupted', 'the run was stopped', 'Run this again.')
  else
    await context.connections.use(holder.node, work, { state: holder, holdMs: options.settleMs }).catch(keepFirstError)
  return { remaining, notices, error: holdsSecrets(remaining) ? error : undefined }
}

/** For a node that stays in the folder, and so keeps its proxy settings. */
export async function removeCaKeyFrom(
  context: Context,
  holder: SecretHolder,
  caKeyFile: string | undefined,
): Promise<Cleanup> {
  const options = { caKeyFile, ...NO_WAITS, restarts: serialQueue() }
  const cleanup = await removeSecretsFrom(context, { ...holder, proxyPassword: false }, options)
  if (!cleanup.error) await recordCaKeyRemoved(context.folder, holder)
  return cleanup
}

export async function recordCaKeyRemoved(folder: ClusterFolder, holder: SecretHolder): Promise<void> {
  await folder.state.update(holder.node.name, { holdsCaKey: undefined })
  // An earlier removal of the same machine may have recorded the key too.
  const earlier = readLeftSecrets(folder.dir).filter((each) => isSameMachine(each, holder))
  await recordLeftSecrets(
    folder.dir,
    earlier.map((each) => ({ ...each, caKeys: [] })),
  )
}

/**
 * For machines that have just left the folder, and whose secrets the caller has recorded: any that cannot be removed
 * stay recorded. Returns notices by name, for each machine that had or might have had a secret.
 *
 * `named` is for machines that the operator named. Only those are tried without a pin, when another machine may answer.
 */
export async function cleanUpRemoved(
  context: Context,
  holders: readonly SecretHolder[],
  options: CleanupOptions & { named: boolean },
): Promise<Map<string, string[]>> {
  const { folder } = context
  const isSuspect = (holder: SecretHolder): boolean =>
    mayHoldUnrecorded(folder, holder) || (options.named && holder.node.role === 'control-plane')
  const machines = secretsToRemove(folder, holders).filter(
    ({ holder, inFolder }) => holdsSecrets(holder) || (!inFolder && isSuspect(holder)),
  )
  const restarts = serialQueue()
  const cleanUp = async (holder: SecretHolder, inFolder: boolean): Promise<string[]> => {
    if (!options.named && holder.pin === undefined && holdsSecrets(holder))
      return [leftoverNotice(holder, 'its identity was never pinned')]
    const searchPassword = !inFolder && folder.settings.proxy?.credentials !== undefined
    const { remaining, error, notices } = await removeSecretsFrom(context, holder, {
      ...options,
      restarts,
      searchPassword,
    })
    if (describeSecrets(remaining) !== describeSecrets(holder)) await recordLeftSecrets(folder.dir, [remaining])
    return error ? [...notices, leftoverNotice(remaining, error.message)] : notices
  }
  const notices = await inParallel(machines, CONCURRENCY, async ({ holder, inFolder }): Promise<[string, string[]]> => {
    const texts = await cleanUp(holder, inFolder)
    context.progress.finish(holder.node.name)
    return [holder.node.name, texts]
  })
  return new Map(notices)
}

export function leftoverNotice(holder: SecretHolder, why: string): string {
  const command = `${REMOVE_SECRETS} ${holder.node.name}`
  return `may still hold ${describeSecrets(holder)} (${why}). Try again with ${command}, or add --wiped if its disk is wiped`
}
