import pMap from 'p-map'
import type { Context } from '../../core/context/context.js'
import { CONCURRENCY } from '../../core/context/node-connections.js'
import { checkNode } from '../../core/folder/config/schema.js'
import type { ClusterFolder } from '../../core/folder/folder.js'
import type { NodeSpec } from '../../core/folder/model.js'
import type { NodeResult, RunReport } from '../../core/rollout/result.js'
import { CertletError, InputError } from '../../lib/errors.js'
import { type SerialQueue, serialQueue } from '../../lib/serial-queue.js'
import { listed, quoted } from '../../lib/text.js'
import { forgetNodes } from './entries.js'
import { refuseLosingLastKey } from './secrets/ca-keys.js'
import { type CleanupOptions, recordRemaining, removeSecretsFrom } from './secrets/cleanup.js'
import { describeSecrets, findLeftoverSecrets, type LeftoverSecrets, withNoSecrets } from './secrets/records.js'

interface RemoveSecretsOptions extends CleanupOptions {
  /** Empty for all machines. */
  names: readonly string[]
  /** Overrides the recorded login. */
  login: Partial<NodeSpec>
  /** The operator says that the copies are gone. */
  wiped: boolean
}

/** Tries again to remove leftover secrets, or records that a machine was wiped. */
export async function removeSecrets(context: Context, options: RemoveSecretsOptions): Promise<RunReport> {
  const { progress, dryRun } = context
  const machines = selectMachines(findLeftoverSecrets(context.folder), options.names).map((machine) => ({
    ...machine,
    // The operator asked for a login, so it is tried even on a node that an agent manages.
    login: checkNode({ ...machine.holder.node, ...options.login, managedBy: 'certlet' }),
  }))
  const demoted = machines.filter(({ why }) => why === 'demoted').map(({ holder }) => holder.node)
  if (!options.wiped && demoted.length > 0) await refuseLosingLastKey(context, demoted, options.caKeyFile)
  progress.begin(machines.length)
  const restarts = serialQueue()
  const removeFrom = async (machine: LeftoverSecrets & { login: NodeSpec }): Promise<NodeResult> => {
    const { name } = machine.holder.node
    const plan = [options.wiped ? 'mark it as wiped' : `take ${describeSecrets(machine.holder)} back`]
    const result: NodeResult = dryRun
      ? { name, outcome: 'not-started', plan }
      : await (options.wiped ? markWiped(context.folder, machine) : retry(context, machine, { ...options, restarts }))
    progress.finish(name, result)
    return result
  }
  const nodes = await pMap(machines, removeFrom, { concurrency: CONCURRENCY })
  return { nodes, stopped: undefined, resumable: false }
}

function selectMachines(all: readonly LeftoverSecrets[], names: readonly string[]): LeftoverSecrets[] {
  const known = all.map(({ holder }) => holder.node.name)
  const wanted = names.map((name) => name.toLowerCase())
  const unknown = wanted.find((name) => !known.includes(name))
  if (unknown === undefined) return all.filter(({ holder }) => names.length === 0 || wanted.includes(holder.node.name))
  const hint = known.length > 0 ? `These do: ${listed(known)}.` : 'To remove a node: certlet node remove'
  throw new InputError('unknown-node', `no machine named ${quoted(unknown)} has leftover secrets`, hint)
}

async function markWiped(folder: ClusterFolder, machine: LeftoverSecrets): Promise<NodeResult> {
  const { name } = machine.holder.node
  await recordRemaining(folder, machine, withNoSecrets(machine.holder))
  if (machine.why === 'deleted') await forgetNodes({ folder }, [name])
  return { name, outcome: 'changed', detail: 'it is marked as wiped' }
}

async function retry(
  context: Context,
  { why, holder, login }: LeftoverSecrets & { login: NodeSpec },
  options: RemoveSecretsOptions & { restarts: SerialQueue },
): Promise<NodeResult> {
  const { name } = login
  const mustFindKey = why === 'deleted' && !options.login.pkiDir
  const tryAt = (target: string) =>
    removeSecretsFrom(context, { holder, why }, { ...options, login: { ...login, target }, mustFindKey })
  let cleanup = await tryAt(login.target)
  // Only the target and the last address of a deleted entry are known. The pin shows whether either is that machine.
  if (cleanup.error?.code === 'unreachable' && why === 'deleted' && holder.address && !options.login.target)
    cleanup = await tryAt(holder.address)
  const { remaining, error } = cleanup
  const warnings = cleanup.notices.map((notice) => `it ${notice}`)
  if (why === 'deleted' && !error) await forgetNodes(context, [name])
  if (!error) return { name, outcome: 'changed', detail: `it no longer holds ${describeSecrets(holder)}`, warnings }
  const message = `it may still hold ${describeSecrets(remaining)}: ${error.message}`
  const hint =
    'Run this again once the machine answers, with --target, --user or --pki-dir if those differ. If its disk is wiped, add --wiped.'
  return { name, outcome: 'failed', warnings, error: new CertletError(error.code, message, hint, { cause: error }) }
}
