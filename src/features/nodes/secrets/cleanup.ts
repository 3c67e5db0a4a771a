// Every command that removes secrets from a machine does so through this file.
import pMap from 'p-map'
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
import type { NodeSpec } from '../../../core/folder/model.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import type { Waits } from '../../../core/rollout/node-task.js'
import { asCertletError, CertletError } from '../../../lib/errors.js'
import { type SerialQueue, serialQueue } from '../../../lib/serial-queue.js'
import { loadProxyRemoval } from '../../proxy/index.js'
import { findCaKeys, removeCaKeys } from './ca-keys.js'
import {
  describeSecrets,
  type LeftoverSecrets,
  mayHoldUnrecorded,
  REMOVE_SECRETS,
  secretsToRemove,
  trustedKeyIds,
} from './records.js'

export interface CleanupOptions extends Partial<Waits> {
  caKeyFile: string | undefined
}

interface MachineOptions extends CleanupOptions {
  /** In place of the recorded one. */
  login?: NodeSpec
  /** Removing the proxy's password restarts the kubelet, so machines that are cleaned up together take turns. */
  restarts?: SerialQueue
  /** Set if the machine's pkiDir is a guess, so that finding no key there proves nothing. */
  mustFindKey?: boolean
  /** Search for the proxy's password even if no record lists it. */
  searchPassword?: boolean
}

/**
 * Removes what it can, and records what remains. `error` is set only if something does. Each notice is a sentence
 * without its subject, the machine. It searches for CA keys even if none is recorded, as no record lists replaced keys.
 */
export async function removeSecretsFrom(context: Context, { holder, why }: LeftoverSecrets, options: MachineOptions) {
  const { folder } = context
  const { login = holder.node, restarts = serialQueue(), settleMs = 0, readyTimeoutMs = 0 } = options
  // A demoted node stays in the folder, and so keeps its proxy settings.
  const remaining = { ...holder, proxyPassword: holder.proxyPassword && why !== 'demoted' }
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
    const steps = await restarts(() => takeProxyPasswordBack(context, node, { settleMs, readyTimeoutMs }))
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
  else await context.connections.use(login, work, { state: holder, holdMs: settleMs }).catch(keepFirstError)
  await recordRemaining(folder, { holder, why }, remaining)
  return { remaining, notices, error: holdsSecrets(remaining) ? error : undefined }
}

/** Records what a machine still holds after a cleanup. */
export async function recordRemaining(folder: ClusterFolder, machine: LeftoverSecrets, remaining: SecretHolder) {
  const { holder, why } = machine
  if (why !== 'demoted') {
    const isUnrecorded = why === 'deleted' || describeSecrets(remaining) !== describeSecrets(holder)
    if (isUnrecorded) await recordLeftSecrets(folder.dir, [remaining])
  } else if (!holdsSecrets(remaining)) {
    await folder.state.update(holder.node.name, { holdsCaKey: undefined })
    // An earlier removal of the same machine may have recorded the key too.
    const earlier = readLeftSecrets(folder.dir).filter((each) => isSameMachine(each, holder))
    const withoutKeys = earlier.map((each) => ({ ...each, caKeys: [] }))
    await recordLeftSecrets(folder.dir, withoutKeys)
  }
}

interface Departures {
  /** Machines that have just left the folder. The caller has recorded their secrets. */
  removed: readonly SecretHolder[]
  demoted?: readonly SecretHolder[]
  /** Search a removed machine although no record or pin suggests that it has a secret. */
  alsoSearch?(holder: SecretHolder): boolean
  /** Why not to log in to a machine that has one. */
  reasonToSkip?(holder: SecretHolder): string | undefined
}

/** Returns notices by name, for each machine that had or might have had a secret. */
export async function cleanUp(context: Context, departures: Departures, options: CleanupOptions) {
  const { folder, progress } = context
  const { removed, demoted = [], alsoSearch, reasonToSkip } = departures
  const isSuspect = (holder: SecretHolder) => mayHoldUnrecorded(folder, holder) || alsoSearch?.(holder)
  const machines = [
    ...secretsToRemove(folder, removed)
      .filter(({ holder, inFolder }) => holdsSecrets(holder) || (!inFolder && isSuspect(holder)))
      .map((machine) => ({ ...machine, why: 'forgotten' as const })),
    ...demoted.map((holder) => ({ holder, inFolder: true, why: 'demoted' as const })),
  ]
  const restarts = serialQueue()
  const noticesOf = async (machine: LeftoverSecrets & { inFolder: boolean }): Promise<string[]> => {
    const reason = holdsSecrets(machine.holder) && reasonToSkip?.(machine.holder)
    if (reason) return [leftoverNotice(machine.holder, reason)]
    const searchPassword = !machine.inFolder && folder.settings.proxy?.credentials !== undefined
    const result = await removeSecretsFrom(context, machine, { ...options, restarts, searchPassword })
    progress.finish(machine.holder.node.name)
    return result.error ? [...result.notices, leftoverNotice(result.remaining, result.error.message)] : result.notices
  }
  const notices = await pMap(machines, noticesOf, { concurrency: CONCURRENCY })
  return new Map(machines.map(({ holder }, index) => [holder.node.name, notices[index] ?? []]))
}

export function leftoverNotice(holder: SecretHolder, why: string): string {
  const command = `${REMOVE_SECRETS} ${holder.node.name}`
  return `may still hold ${describeSecrets(holder)} (${why}). Try again with ${command}, or add --wiped if its disk is wiped`
}
