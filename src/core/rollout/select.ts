import { namesOf } from '../../lib/collections.js'
import { InputError } from '../../lib/errors.js'
import { didYouMean } from '../../lib/suggest.js'
import { matchesGlob, quoted } from '../../lib/text.js'
import type { ClusterFolder } from '../folder/folder.js'
import type { NodeSpec, Role } from '../folder/model.js'

/** With no names, every node. */
export interface Selection {
  /** Names, or globs such as "worker-*". */
  names: readonly string[]
  role?: Role | undefined
}

const SEE_LIST = 'See certlet node list.'

export function findNode(folder: ClusterFolder, typed: string): NodeSpec {
  const node = folder.find(typed)
  if (node) return node
  const guess = didYouMean(typed, namesOf(folder.nodes))
  throw new InputError('unknown-node', `there is no node ${quoted(typed)}`, guess + SEE_LIST)
}

/** In the order named. An empty selection is refused, so that a typo does not pass for success. */
export function selectNodes(folder: ClusterFolder, { names, role }: Selection): NodeSpec[] {
  if (folder.nodes.length === 0 && names.length === 0) {
    const hint = 'Add some with certlet node bootstrap NAME, or certlet node import FILE.'
    throw new InputError('no-nodes', 'this folder has no nodes yet', hint)
  }
  const named = names.length === 0 ? folder.nodes : [...new Set(names.flatMap((name) => expand(folder, name)))]
  const chosen = named.filter((node) => role === undefined || node.role === role)
  if (chosen.length === 0) throw new InputError('no-nodes', `no chosen node has the role ${role}`, SEE_LIST)
  return chosen
}

function expand(folder: ClusterFolder, typed: string): NodeSpec[] {
  if (!/[*?]/.test(typed)) return [findNode(folder, typed)]
  const matches = folder.nodes.filter(({ name }) => matchesGlob(name, typed.toLowerCase()))
  if (matches.length === 0) throw new InputError('unknown-node', `no node matches ${quoted(typed)}`, SEE_LIST)
  return matches
}
