import { parseUser } from '../../../core/folder/config/values.js'
import { parseName } from '../../../lib/x509/names.js'
import { HostPatterns } from './host-pattern.js'
import { withoutComment } from './lines.js'
import { atPlace, type Inventory, refusal, type SourceLocation } from './model.js'
import { NodeSet } from './node-set.js'

/** Each entry is [USER@]HOST[:PORT]. The host may hold ranges, or begin with "node/" as in kubectl's -o name. */
export function readHosts(entries: Iterable<[text: string, place: SourceLocation]>): Inventory {
  const patterns = new HostPatterns()
  const found = new NodeSet()
  for (const [text, place] of entries) {
    const entry = withoutComment(text)
      .replace(/[,;]$/, '')
      .replace(/^(["'])(.*)\1$/, '$2')
      .replace(/^node\//, '')
    if (/[\s,;=]/.test(entry) && !entry.includes('{{')) {
      const hint =
        'Give one host a line, or columns between commas under a header such as "name,target". For kubectl, use -o json or -o wide.'
      throw refusal(place, 'the line holds more than a host', hint)
    }
    const split = entry.lastIndexOf('@')
    const user = split < 0 ? undefined : atPlace(place, () => parseUser(entry.slice(0, split), 'user'))
    const { hosts, port } = patterns.expand(entry.slice(split + 1), place)
    const fields = { ...(user && { user }), ...(port && { port }) }
    for (const host of hosts) found.add({ name: atPlace(place, () => parseName(host, 'host')), place, fields })
  }
  return { nodes: found.nodes, passedOver: [], notices: [] }
}
