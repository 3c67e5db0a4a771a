import { quoted } from '../../../../lib/text.js'
import { refusal, type SourceLocation } from '../model.js'
import { statementsOf, withoutComment } from '../source.js'
import { type Group, Groups } from './groups.js'
import { isWanted, type Variable } from './variables.js'
import { splitWords } from './words.js'

/** A section header, as opposed to an address in brackets or a range. */
export const SECTION = /^\[\s*([^:[\]\s]+)\s*(?::\s*([a-z]\w+)\s*)?\]\s*(?:[#;].*)?$/i

/** Numbers that Python prints differently from how they were typed. */
const REFORMATTED = /^(?:00+|0[xob][\da-f]+|\d+\.\d+0|0\d+\.\d+|\d+\.|\d+(?:_\d+)+|\d+e\d+)\s*(?:#|$)/i

export function parseIni(text: string, file: string): Groups {
  const groups = new Groups()
  const declared = new Set(['all', 'ungrouped'])
  let group = groups.group('ungrouped', { file })
  let read = readHost
  for (const [statement, place] of statementsOf(text, file)) {
    const [, name, kind = 'hosts'] = SECTION.exec(statement) ?? []
    if (name === undefined) {
      if (/^\[[^\]:]*(?::[a-z]{2,})?\]?$/i.test(statement))
        throw refusal(place, 'this is not a section', 'Write [group], [group:vars] or [group:children].')
      read(groups, group, statement, place)
      continue
    }
    const reader = READERS.get(kind)
    if (!reader) throw refusal(place, `a section cannot be of the kind ${quoted(kind)}`, 'Use :vars or :children.')
    read = reader
    group = groups.group(name, place)
    if (kind !== 'vars') declared.add(name)
  }
  // A typo in a group's name would silently lose its hosts' role or login.
  for (const { name, place } of groups.byName.values()) {
    if (!declared.has(name))
      throw refusal(place, `the group ${quoted(name)} has no section`, 'Correct the name, or add an empty section.')
  }
  return groups
}

function readHost(groups: Groups, group: Group, statement: string, place: SourceLocation): void {
  const words = splitWords(statement)
  if (!words) throw refusal(place, 'a quote is not closed', 'Close it on the same line.')
  const [pattern = '', ...settings] = words
  if (pattern.includes('='))
    throw refusal(place, 'expected a host, and found a variable', 'Put it after a host, or under [GROUP:vars].')
  const variables = settings.map((setting) => assignment(setting, place))
  const wanted = variables.filter(({ name }) => isWanted(name))
  const others = wanted.length < variables.length ? new Map(variables.map((each) => [each.name, each])) : undefined
  groups.addHosts(pattern, group, wanted, place, others)
}

function readVariable(_: Groups, group: Group, statement: string, place: SourceLocation): void {
  const variable = assignment(statement, place)
  group.variables.set(variable.name, variable)
}

function readChild(groups: Groups, group: Group, statement: string, place: SourceLocation): void {
  const name = withoutComment(statement)
  if (/[\s:=\]]/.test(name)) throw refusal(place, 'this is not the name of a group', 'Under :children, list groups.')
  groups.group(name, place).parents.add(group)
}

const READERS = new Map([
  ['hosts', readHost],
  ['vars', readVariable],
  ['children', readChild],
])

function assignment(text: string, place: SourceLocation): Variable {
  const split = text.indexOf('=')
  if (split < 1)
    throw refusal(place, 'something here is not NAME=VALUE', 'Put no spaces around "=", and quote a value with spaces.')
  const typed = text.slice(split + 1).trim()
  return { name: text.slice(0, split).trim(), value: literal(typed), place, reformatted: REFORMATTED.test(typed) }
}

/** Ansible reads a value as a Python literal where it is one. */
function literal(text: string): string | null {
  const inQuotes = /^(["'])((?:(?!\1)[^\\]|\\.)*)\1\s*(?:[#;].*)?$/.exec(text)?.[2]
  if (inQuotes !== undefined) return inQuotes.replace(/\\(["'\\])/g, '$1')
  return text === 'None' ? null : withoutComment(text)
}
