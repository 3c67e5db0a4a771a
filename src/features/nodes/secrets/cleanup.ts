// The one way in which a machine gives up its secrets.

import type { Context } from '../../../core/context/context.js'
import {
  holdsSecrets,
  isSameMachine,
  readLeftSecrets,
  recordLeftSecrets,
  type SecretHolder,
} from '../../../core/folder/left-secrets.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import type { Waits } from '../../../core/rollout/node-task.js'
import { asCertletError, CertletError } from '../../../lib/errors.js'
import { loadTakeBack } from '../../proxy/index.js'
import { findCaKeys, removeCaKeys } from './ca-keys.js'
import { describeSecrets, REMOVE_SECRETS, trustedKeyIds } from './records.js'

export interface TakeBackOptions extends Waits {
  caKeyFile: string | undefined
  /** For a machine whose pkiDir is a guess, where finding no key proves nothing. */
  mustFindKey?: boolean
  /** It is in the folder under no name, so it is searched for the proxy's password too. */
  isGone?: boolean
}

export interface TakenBack {
  /** The machine, with what it may still hold. */
  left: SecretHolder
  /** Why something is left. */
  error: CertletError | undefined
  /** Each reads on from the node's name. */
  notices: string[]
}

/** Never throws. The machine is searched for CA keys whatever the record says: one that was set aside is on none. */
export async function takeSecretsBack(
  context: Context,
  holder: SecretHolder,
  options: TakeBackOptions,
): Promise<TakenBack> {
  const left = { ...holder }
  const notices: string[] = []
  let error: CertletError | undefined
  const noteError = (thrown: unknown): void => {
    error ??= asCertletError(thrown)
  }
  const takeKeys = async (node: RemoteNode): Promise<void> => {
    const files = await findCaKeys(context, node)
    if (files.length === 0 && left.caKeys.length > 0 && options.mustFindKey)
      throw new CertletError('no-ca-key', `there is no CA key in ${node.settings.pkiDir}`, 'See --pki-dir.')
    if (files.length > 0 && left.caKeys.length === 0) left.caKeys = trustedKeyIds(context.folder.dir)
    notices.push(...(await removeCaKeys(context, node, files, options)))
    left.caKeys = []
  }
  const takePassword = async (node: RemoteNode): Promise<void> => {
    const { holdsProxyPassword, takeProxyPasswordBack } = await loadTakeBack()
    left.proxyPassword = await holdsProxyPassword(node)
    if (!left.proxyPassword) return
    const steps = await takeProxyPasswordBack(context, node, options)
    if (steps.length > 0) notices.push('has lost its proxy settings, which held the password')
    left.proxyPassword = false
  }
  const work = async (node: RemoteNode): Promise<void> => {
    if (holder.pin === undefined && !holdsSecrets(holder) && isRecorded(context, node)) return
    await takeKeys(node).catch(noteError)
    if (left.proxyPassword || (options.isGone && context.folder.settings.proxy?.credentials)) await takePassword(node)
  }
  if (context.interrupt.aborted) noteError(new CertletError('interrupted', 'the run was stopped', 'Run this again.'))
  else await context.connections.use(holder.node, work, { state: holder, holdMs: options.settleMs }).catch(noteError)
  return { left, notices, error: holdsSecrets(left) ? error : undefined }
}

/** An entry that was never reached may be a second address of a node that stays. */
function isRecorded({ folder }: Context, { transport }: RemoteNode): boolean {
  return folder.nodes.some(({ name }) => folder.state.get(name).pin === transport.identity)
}

/** For a machine that is on record already: what stays there stays on record. Returns what to tell the operator. */
export async function takeBackOrRecord(
  context: Context,
  holder: SecretHolder,
  options: TakeBackOptions,
): Promise<string[]> {
  const { left, error, notices } = await takeSecretsBack(context, holder, options)
  if (describeSecrets(left) !== describeSecrets(holder)) await recordLeftSecrets(context.folder.dir, [left])
  return error ? [...notices, leftOnRecord(left, error.message)] : notices
}

export function leftOnRecord(holder: SecretHolder, why: string): string {
  const command = `${REMOVE_SECRETS} ${holder.node.name}`
  return `may still hold ${describeSecrets(holder)} (${why}). That stays on record: try again with ${command}, or add --wiped once its disk is gone`
}

/** For a node that stays in the folder, and keeps its proxy. */
export async function takeCaKeysBack(
  context: Context,
  holder: SecretHolder,
  caKeyFile: string | undefined,
): Promise<TakenBack> {
  const noRestart = { caKeyFile, settleMs: 0, readyTimeoutMs: 0 }
  const taken = await takeSecretsBack(context, { ...holder, proxyPassword: false }, noRestart)
  if (!taken.error) await noteCaKeyGone(context, holder)
  return taken
}

export async function noteCaKeyGone({ folder }: Context, holder: SecretHolder): Promise<void> {
  await folder.state.update(holder.node.name, { holdsCaKey: undefined })
  // It is on record too if it left once before.
  const earlier = readLeftSecrets(folder.dir).filter((each) => isSameMachine(each, holder))
  await recordLeftSecrets(
    folder.dir,
    earlier.map((each) => ({ ...each, caKeys: [] })),
  )
}
