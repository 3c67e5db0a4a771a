import { ClusterFolder } from '../../../core/folder/folder.js'
import {
  holdsSecrets,
  MachineIndex,
  mergeWithRecorded,
  readLeftSecrets,
  recordLeftSecrets,
  type SecretHolder,
  withoutMachines,
} from '../../../core/folder/left-secrets.js'
import { tryOr } from '../../../lib/errors.js'
import { leftoverNotice } from './cleanup.js'
import { deletedByHand, describeSecrets, secretsOn, secretsToRemove } from './records.js'

/** Runs `restore`, which puts back older records, and keeps what is known now of who holds a secret. Returns notices. */
export async function preserveSecretRecords(dir: string, restore: () => Promise<void>): Promise<string[]> {
  const before = readHolders(dir)
  await restore()
  if (before.length === 0) return []
  const folder = ClusterFolder.open(dir)
  const recorded = new MachineIndex(readLeftSecrets(dir))
  const restored = new MachineIndex(secretsOn(folder, folder.nodes))
  const isRestored = (holder: SecretHolder): boolean =>
    restored.recordsOf(holder).some((each) => describeSecrets(each) === describeSecrets(holder))
  const missing = before.filter((holder) => !isRestored(holder)).map((holder) => mergeWithRecorded(holder, recorded))
  await recordLeftSecrets(dir, missing)
  return secretsToRemove(folder, missing)
    .filter(({ holder }) => holdsSecrets(holder))
    .map(({ holder }) => `${holder.node.name} ${leftoverNotice(holder, 'the backup does not record that')}`)
}

/** Ignores records that are missing or damaged, since a restore is how those are repaired. */
function readHolders(dir: string): SecretHolder[] {
  const current = tryOr([], () => {
    const folder = ClusterFolder.open(dir)
    const deleted = secretsToRemove(folder, deletedByHand(folder)).map(({ holder }) => holder)
    return [...secretsOn(folder, folder.nodes), ...deleted].filter(holdsSecrets)
  })
  const removed = tryOr([], () => readLeftSecrets(dir))
  return [...current, ...withoutMachines(removed, current)]
}
