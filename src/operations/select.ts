import type { ClusterFolder } from '../cluster/folder.js'
import type { NodeSpec } from '../cluster/model.js'
import { InputError } from '../errors.js'
import { didYouMean } from '../suggest.js'
import { quoted } from '../text.js'
import { normalizeName } from '../x509/names.js'

export function findNode(folder: ClusterFolder, typed: string): NodeSpec {
  const node = folder.find(normalizeName(typed) ?? typed)
  if (node) return node
  const guess = didYouMean(
    typed,
    folder.nodes.map(({ name }) => name),
  )
  throw new InputError('unknown-node', `there is no node ${quoted(typed)}`, `${guess}See certlet node list.`)
}

/** The named nodes, or all of them. */
export function selectNodes(folder: ClusterFolder, names: readonly string[]): NodeSpec[] {
  if (folder.nodes.length === 0 && names.length === 0) {
    throw new InputError('no-nodes', 'this folder has no nodes yet', 'Add one with: certlet node bootstrap NAME')
  }
  return names.length === 0 ? [...folder.nodes] : [...new Set(names.map((name) => findNode(folder, name)))]
}
