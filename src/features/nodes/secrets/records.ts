// What the cluster folder records about the secrets on each machine. Nothing here connects to a node.
import { resolve } from 'node:path'
import { readBundle } from '../../../core/folder/ca-store.js'
import { CONFIG } from '../../../core/folder/config/config-file.js'
import type { ClusterFolder } from '../../../core/folder/folder.js'
import { repositoryOf } from '../../../core/folder/git.js'
import {
  holdsSecrets,
  MachineIndex,
  mergeWithRecorded,
  readLeftSecrets,
  type SecretHolder,
  withoutMachines,
} from '../../../core/folder/left-secrets.js'
import { hasLogin } from '../../../core/folder/managers.js'
import type { NodeSpec, NodeState } from '../../../core/folder/model.js'
import { keyIdOf, keyInfoOf } from '../../../lib/x509/public-key.js'

export const REMOVE_SECRETS = 'certlet node remove-secrets'

/** A machine that may hold a secret which it should not have. */
export interface LeftoverSecrets {
  holder: SecretHolder
  /** `deleted`: from certlet.yaml, by hand. `demoted`: a recorded node that should not have the CA key. */
  why: 'forgotten' | 'deleted' | 'demoted'
}

export function trustedKeyIds(dir: string): string[] {
  return readBundle(dir).map(({ publicKey }) => keyIdOf(keyInfoOf(publicKey)).toString('hex'))
}

export function describeSecrets({ caKeys, proxyPassword }: SecretHolder): string {
  return [caKeys.length > 0 && 'the CA key', proxyPassword && "the proxy's password"].filter(Boolean).join(' and ')
}

export const withNoSecrets = (holder: SecretHolder): SecretHolder => ({ ...holder, caKeys: [], proxyPassword: false })

export function mayKeepCaKey({ settings }: ClusterFolder, node: NodeSpec): boolean {
  return node.role === 'control-plane' && hasLogin(node) && settings.caKeyOnControlPlanes
}

/** The secrets that these nodes may hold, including any left over from an earlier removal. */
export function secretsOn(
  folder: ClusterFolder,
  nodes: readonly NodeSpec[],
  stateOf = (name: string): NodeState => folder.state.get(name),
): SecretHolder[] {
  if (nodes.length === 0) return []
  const [trusted, recorded] = [trustedKeyIds(folder.dir), new MachineIndex(readLeftSecrets(folder.dir))]
  return nodes.map((node) => {
    const { pin, address, holdsCaKey, hasProxy = false } = stateOf(node.name)
    // A control plane may have got the key before this folder was recreated.
    const hasKey = holdsCaKey || (pin !== undefined && mayKeepCaKey(folder, node))
    return mergeWithRecorded({ node, pin, address, caKeys: hasKey ? trusted : [], proxyPassword: hasProxy }, recorded)
  })
}

/**
 * Reduces each machine's secrets to those that must be removed. The key of a CA that is no longer trusted is harmless.
 * A machine that is still in the folder, under any name, keeps what its entry calls for.
 */
export function secretsToRemove(
  folder: ClusterFolder,
  holders: readonly SecretHolder[],
): { holder: SecretHolder; inFolder: boolean }[] {
  if (holders.length === 0) return []
  const [trusted, fleet] = [trustedKeyIds(folder.dir), new MachineIndex(secretsOn(folder, folder.nodes))]
  return holders.map((holder) => {
    const entry = fleet.recordsOf(holder)[0]?.node
    const caKeys = entry && mayKeepCaKey(folder, entry) ? [] : holder.caKeys.filter((id) => trusted.includes(id))
    const inFolder = entry !== undefined
    return { holder: { ...holder, caKeys, proxyPassword: holder.proxyPassword && !inFolder }, inFolder }
  })
}

/** No record lists a backup of a replaced key. Nor does this clone know what another has sent, until it pulls. */
export function mayHoldUnrecorded(folder: ClusterFolder, { node, pin }: SecretHolder): boolean {
  if (pin !== undefined) return true
  const getsSecrets = mayKeepCaKey(folder, node) || (hasLogin(node) && folder.settings.proxy?.credentials !== undefined)
  return getsSecrets && repositoryOf(resolve(folder.dir, CONFIG)) !== undefined
}

/** Nodes that were given a secret, and whose entries were then deleted by hand. Their logins are unknown. */
export function deletedByHand(folder: ClusterFolder): SecretHolder[] {
  const entries = folder.state.names().flatMap((name): NodeSpec[] => {
    const { holdsCaKey, hasProxy, target = name } = folder.state.get(name)
    if (folder.find(name) || !(holdsCaKey || hasProxy)) return []
    return [{ name, target, role: 'worker', via: 'ssh', extraSans: [] }]
  })
  return secretsOn(folder, entries)
}

export function findLeftoverSecrets(folder: ClusterFolder): LeftoverSecrets[] {
  const isDemoted = (node: NodeSpec) => folder.state.get(node.name).holdsCaKey && !mayKeepCaKey(folder, node)
  const demoted = secretsOn(folder, folder.nodes.filter(isDemoted))
  const deleted = deletedByHand(folder)
  const forgotten = withoutMachines(readLeftSecrets(folder.dir), [...deleted, ...demoted])
  const removed = secretsToRemove(folder, [...forgotten, ...deleted]).map(
    ({ holder }, index): LeftoverSecrets => ({ holder, why: index < forgotten.length ? 'forgotten' : 'deleted' }),
  )
  return [
    ...removed.filter(({ holder }) => holdsSecrets(holder)),
    ...demoted.map((holder): LeftoverSecrets => ({ holder: { ...holder, proxyPassword: false }, why: 'demoted' })),
  ]
}
