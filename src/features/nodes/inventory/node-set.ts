import { quoted } from '../../../lib/text.js'
import { type Fields, type ListedNode, refusal, refuseTooManyHosts, where } from './model.js'

/** Collects nodes by name. A node may be listed again if the listings agree. */
export class NodeSet {
  readonly #byName = new Map<string, ListedNode>()

  add(node: ListedNode): void {
    const first = this.#byName.get(node.name)
    this.#byName.set(node.name, first ? merged(first, node) : node)
    refuseTooManyHosts(this.#byName.size, node.place)
  }

  get nodes(): ListedNode[] {
    return [...this.#byName.values()]
  }
}

function merged(first: ListedNode, again: ListedNode): ListedNode {
  const { extraSans, ...rest } = again.fields
  for (const [field, value] of Object.entries(rest)) {
    const earlier = first.fields[field as keyof Fields]
    const comparable = (text: unknown) => (field === 'target' ? String(text).toLowerCase() : String(text))
    if (earlier === undefined || value === undefined || comparable(earlier) === comparable(value)) continue
    const other = `${quoted(String(earlier))} in ${where(first.place)}`
    const cause = `${again.name} has the ${field} ${quoted(String(value))} here, and ${other}`
    throw refusal(again.place, cause, 'Keep one of the two, or rename a node. Case does not count in a name.')
  }
  const fields = { ...again.fields, ...first.fields }
  if (extraSans) fields.extraSans = [...new Set([...(first.fields.extraSans ?? []), ...extraSans])]
  return { ...first, fields }
}
