import type { Context } from '../../core/context/context.js'
import { CONCURRENCY } from '../../core/context/node-connections.js'
import { checkNode } from '../../core/folder/config/schema.js'
import { recordLeftSecrets } from '../../core/folder/left-secrets.js'
import type { NodeSpec } from '../../core/folder/model.js'
import { inParallel } from '../../core/rollout/limits.js'
import type { NodeResult, RunReport } from '../../core/rollout/result.js'
import { CertletError, InputError } from '../../lib/errors.js'
import { listed, quoted } from '../../lib/text.js'
import { refuseLosingLastKey } from '../kubelet-certs/index.js'
import { forgetNodes, type RemoveOptions, type RemoveReport, remove } from './remove.js'
import {
  noteCaKeyGone,
  type TakeBackOptions,
  type TakenBack,
  takeCaKeysBack,
  takeSecretsBack,
} from './secrets/cleanup.js'
import { describeSecrets, findLeftoverSecrets, type LeftoverSecrets } from './secrets/records.js'

export interface RemoveSecretsOptions extends TakeBackOptions {
  /** None stands for all. */
  names: readonly string[]
  /** Overrides the login that is on record. */
  login: Partial<NodeSpec>
  /** The operator's word that the copies are gone. */
  wiped: boolean
}

/** Tries again to take back what a machine was left with, or takes a wiped one off the record. */
export async function removeSecrets(context: Context, options: RemoveSecretsOptions): Promise<RunReport> {
  const { progress, dryRun } = context
  const strays = chooseStrays(findLeftoverSecrets(context.folder), options.names)
  // The login is tried even on a node that an agent manages: the operator asks for just that.
  const loginOf = ({ node }: LeftoverSecrets): NodeSpec =>
    checkNode({ ...node, ...options.login, managedBy: 'certlet' })
  strays.forEach(loginOf)
  const demoted = strays.filter(({ why }) => why === 'demoted').map(({ node }) => node)
  if (!options.wiped && demoted.length > 0) await refuseLosingLastKey(context, demoted, options.caKeyFile)
  progress.begin(strays.length)
  const nodes = await inParallel(strays, CONCURRENCY, async (stray) => {
    const plan = [options.wiped ? 'take it off the record' : `take ${describeSecrets(stray)} back`]
    const result: NodeResult = dryRun
      ? { name: stray.node.name, outcome: 'not-started', plan }
      : await (options.wiped ? clear(context, stray) : retry(context, stray, loginOf(stray), options))
    progress.finish(stray.node.name, result)
    return result
  })
  return { nodes, stopped: undefined, resumable: false }
}

/** Removing a machine once more is the obvious way to try again. */
export async function removeOrRetry(context: Context, options: RemoveOptions): Promise<RemoveReport> {
  const isStray = (name: string): boolean =>
    !context.folder.find(name) && findLeftoverSecrets(context.folder).some(({ node }) => node.name === name)
  if (options.restore || options.names.length === 0 || !options.names.every(isStray)) return remove(context, options)
  return { ...(await removeSecrets(context, { ...options, login: {}, wiped: false })), removed: [] }
}

function chooseStrays(all: readonly LeftoverSecrets[], names: readonly string[]): LeftoverSecrets[] {
  const known = all.map(({ node }) => node.name)
  const wanted = names.map((name) => name.toLowerCase())
  const unknown = wanted.find((name) => !known.includes(name))
  if (unknown === undefined) return all.filter(({ node }) => names.length === 0 || wanted.includes(node.name))
  const hint =
    known.length > 0 ? `On record: ${listed(known)}.` : 'No machine is. To forget a node: certlet node remove'
  throw new InputError('unknown-node', `no machine named ${quoted(unknown)} is on record with a secret`, hint)
}

async function clear(context: Context, { why, ...holder }: LeftoverSecrets): Promise<NodeResult> {
  const { name } = holder.node
  if (why === 'demoted') await noteCaKeyGone(context, holder)
  else await recordLeftSecrets(context.folder.dir, [{ ...holder, caKeys: [], proxyPassword: false }])
  if (why === 'deleted') await forgetNodes(context, [name])
  return { name, outcome: 'changed', detail: 'it is off the record' }
}

async function retry(
  context: Context,
  stray: LeftoverSecrets,
  node: NodeSpec,
  options: RemoveSecretsOptions,
): Promise<NodeResult> {
  const { why, ...holder } = stray
  const { name } = node
  const attempt = (target: string): Promise<TakenBack> => {
    const reached = { ...holder, node: { ...node, target } }
    if (why === 'demoted') return takeCaKeysBack(context, reached, options.caKeyFile)
    return takeSecretsBack(context, reached, { ...options, mustFindKey: why === 'deleted' && !options.login.pkiDir })
  }
  let taken = await attempt(node.target)
  // Of a deleted entry only the target and the last address are known. The pin tells whether either is that machine.
  if (taken.error?.code === 'unreachable' && why === 'deleted' && holder.address && !options.login.target)
    taken = await attempt(holder.address)
  const { left, error } = taken
  const warnings = taken.notices.map((notice) => `it ${notice}`)
  if (why !== 'demoted') await recordLeftSecrets(context.folder.dir, [{ ...left, node: holder.node }])
  if (why === 'deleted' && !error) await forgetNodes(context, [name])
  if (!error) return { name, outcome: 'changed', detail: `it no longer holds ${describeSecrets(holder)}`, warnings }
  const message = `it may still hold ${describeSecrets(left)}: ${error.message}`
  const hint =
    'Run this again once the machine answers, with --target, --user or --pki-dir if those differ. If its disk is wiped, add --wiped.'
  return { name, outcome: 'failed', warnings, error: new CertletError(error.code, message, hint, { cause: error }) }
}
