// Which machines may hold a secret that is no longer theirs. It reads the folder, and reaches no node.
import { resolve } from 'node:path'
import { readBundle } from '../../../core/folder/ca-store.js'
import type { ClusterFolder } from '../../../core/folder/folder.js'
import { repositoryOf } from '../../../core/folder/git.js'
import {
  holdsSecrets,
  isSameMachine,
  mergeWithRecorded,
  readLeftSecrets,
  type SecretHolder,
} from '../../../core/folder/left-secrets.js'
import { hasLogin } from '../../../core/folder/managers.js'
import type { NodeSpec, NodeState } from '../../../core/folder/model.js'
import { keyIdOf, keyInfoOf } from '../../../lib/x509/public-key.js'

export const REMOVE_SECRETS = 'certlet node remove-secrets'

export interface LeftoverSecrets extends SecretHolder {
  /** `deleted`: from certlet.yaml, by hand. `demoted`: a recorded node that is not to have the CA key. */
  why: 'forgotten' | 'deleted' | 'demoted'
}

export function trustedKeyIds(dir: string): string[] {
  return readBundle(dir).map(({ publicKey }) => keyIdOf(keyInfoOf(publicKey)).toString('hex'))
}

export function describeSecrets({ caKeys, proxyPassword }: SecretHolder): string {
  return [caKeys.length > 0 && 'the CA key', proxyPassword && "the proxy's password"].filter(Boolean).join(' and ')
}

export function mayKeepCaKey({ settings }: ClusterFolder, node: NodeSpec): boolean {
  return node.role === 'control-plane' && hasLogin(node) && settings.caKeyOnControlPlanes
}

/** What these nodes may hold, with what is on record from an earlier time that they left. */
export function holdersOf(
  folder: ClusterFolder,
  nodes: readonly NodeSpec[],
  memoryOf = (name: string): NodeState => folder.state.get(name),
): SecretHolder[] {
  if (nodes.length === 0) return []
  const [trusted, recorded] = [trustedKeyIds(folder.dir), readLeftSecrets(folder.dir)]
  return nodes.map((node) => {
    const { pin, address, holdsCaKey, hasProxy = false } = memoryOf(node.name)
    // A control plane may have had the key before this folder was made anew.
    const hasKey = holdsCaKey || (pin !== undefined && mayKeepCaKey(folder, node))
    return mergeWithRecorded({ node, pin, address, caKeys: hasKey ? trusted : [], proxyPassword: hasProxy }, recorded)
  })
}

/** The key of a CA that is trusted no more is no secret, and a machine that is back in the folder may keep its own. */
export function stillStray<T extends SecretHolder>(folder: ClusterFolder, holders: readonly T[]): T[] {
  if (holders.length === 0) return []
  const [trusted, present] = [trustedKeyIds(folder.dir), holdersOf(folder, folder.nodes)]
  return holders.flatMap((holder) => {
    const back = present.find((each) => isSameMachine(each, holder))
    const mayKeep = back && mayKeepCaKey(folder, back.node)
    const caKeys = mayKeep ? [] : holder.caKeys.filter((id) => trusted.includes(id))
    const stray = { ...holder, caKeys, proxyPassword: holder.proxyPassword && !back }
    return holdsSecrets(stray) ? stray : []
  })
}

/** Without the machines that are still in the folder, under any name. */
export function goneFrom(folder: ClusterFolder, holders: readonly SecretHolder[]): SecretHolder[] {
  const present = holders.length === 0 ? [] : holdersOf(folder, folder.nodes)
  return holders.filter((holder) => !present.some((each) => isSameMachine(each, holder)))
}

/** A key that was set aside is on no record. Nor is what another clone handed out, until that is committed and pulled. */
export function mayHoldMore(folder: ClusterFolder, { node, pin }: SecretHolder): boolean {
  if (pin !== undefined) return true
  const isEntitled = mayKeepCaKey(folder, node) || (hasLogin(node) && folder.settings.proxy?.credentials !== undefined)
  return isEntitled && repositoryOf(resolve(folder.dir, 'certlet.yaml')) !== undefined
}

export function findLeftoverSecrets(folder: ClusterFolder): LeftoverSecrets[] {
  const { dir, nodes, state: memory } = folder
  const having = (why: LeftoverSecrets['why'], holders: SecretHolder[]): LeftoverSecrets[] =>
    holders.map((holder) => ({ ...holder, why }))
  const unlisted = memory.names().filter((name) => !folder.find(name))
  // Their logins went with their entries.
  const entries = unlisted.map(
    (name): NodeSpec => ({ name, target: memory.get(name).target ?? name, role: 'worker', via: 'ssh', extraSans: [] }),
  )
  const deleted = holdersOf(
    folder,
    entries.filter(({ name }) => memory.get(name).holdsCaKey || memory.get(name).hasProxy),
  )
  const demoted = holdersOf(
    folder,
    nodes.filter((node) => memory.get(node.name).holdsCaKey && !mayKeepCaKey(folder, node)),
  )
  const forgotten = readLeftSecrets(dir).filter(
    (each) => ![...deleted, ...demoted].some((other) => isSameMachine(each, other)),
  )
  return [
    ...stillStray(folder, [...having('forgotten', forgotten), ...having('deleted', deleted)]),
    ...having('demoted', demoted).map((stray) => ({ ...stray, proxyPassword: false })),
  ]
}
