// Ways of forgetting a machine besides node remove and node import --prune.

import type { Context } from '../../../core/context/context.js'
import { ClusterFolder } from '../../../core/folder/folder.js'
import {
  holdsSecrets,
  isSameMachine,
  mergeWithRecorded,
  readLeftSecrets,
  recordLeftSecrets,
  type SecretHolder,
} from '../../../core/folder/left-secrets.js'
import type { NodeSpec, NodeState } from '../../../core/folder/model.js'
import { leftOnRecord, takeBackOrRecord } from './cleanup.js'
import { describeSecrets, findLeftoverSecrets, holdersOf, stillStray } from './records.js'

/** After another machine has taken a node's name. `node` and `memory` are as they were before. */
export async function forgetReplacedMachine(context: Context, node: NodeSpec, memory: NodeState): Promise<void> {
  const { folder, progress } = context
  // An import or an edit may have given the entry the new machine's target already.
  const { target = node.target } = memory
  const holders = holdersOf(folder, [{ ...node, target }], () => memory).filter(holdsSecrets)
  await recordLeftSecrets(folder.dir, holders)
  for (const holder of stillStray(folder, holders)) {
    const said = folder.nodes.some((each) => each.target === target && each.port === node.port)
      ? [leftOnRecord(holder, 'a recorded node has its target')]
      : await takeBackOrRecord(context, holder, { caKeyFile: undefined, settleMs: 0, readyTimeoutMs: 0 })
    for (const text of said) progress.warn(`the machine that was ${node.name} ${text}`)
  }
}

/** `replace` puts older records in place of the folder's. What is known of who holds a secret outlasts that. */
export async function preserveSecretRecords<T>(
  dir: string,
  replace: () => T | Promise<T>,
  warn: (text: string) => void,
): Promise<T> {
  const before = readHolders(dir)
  const result = await replace()
  if (before.length === 0) return result
  const folder = ClusterFolder.open(dir)
  const [recorded, restored] = [readLeftSecrets(dir), holdersOf(folder, folder.nodes)]
  const isKnown = (holder: SecretHolder): boolean =>
    restored.some((each) => isSameMachine(each, holder) && describeSecrets(each) === describeSecrets(holder))
  const holders = before.filter((holder) => !isKnown(holder)).map((holder) => mergeWithRecorded(holder, recorded))
  await recordLeftSecrets(dir, holders)
  for (const stray of stillStray(folder, holders))
    warn(`${stray.node.name} ${leftOnRecord(stray, 'the restored records do not say so')}`)
  return result
}

/** None for a folder that is absent or damaged, which is what a restore is for. */
function readHolders(dir: string): SecretHolder[] {
  const orNone = (read: () => SecretHolder[]): SecretHolder[] => {
    try {
      return read()
    } catch {
      return []
    }
  }
  const present = orNone(() => {
    const folder = ClusterFolder.open(dir)
    const deleted = findLeftoverSecrets(folder).filter(({ why }) => why === 'deleted')
    return [...holdersOf(folder, folder.nodes), ...deleted.map(({ why, ...holder }) => holder)].filter(holdsSecrets)
  })
  const left = orNone(() => readLeftSecrets(dir))
  return [...present, ...left.filter((each) => !present.some((other) => isSameMachine(each, other)))]
}
