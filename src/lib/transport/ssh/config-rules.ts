import ipaddr from 'ipaddr.js'
import { type Block, type Condition, OPENSSH_ONLY } from './config-file.js'
import { isLiteral, matchesList } from './patterns.js'

/** For each keyword, in lower case, the words of its value. */
export type Values = Map<string, string[]>

const REPEATABLE = new Set(['identityfile', 'certificatefile'])

/** Applies the blocks of an ssh_config as ssh does: the first value wins. It runs no command. */
export class ConfigRules {
  private readonly byName = new Map<string, number[]>()
  private readonly general: number[] = []
  private readonly hasFinalPass: boolean

  constructor(
    private readonly blocks: Block[],
    private readonly localUser: string,
  ) {
    for (const [index, { conditions }] of blocks.entries()) {
      const own = conditions.at(-1)
      if (own?.keyword !== 'host' || !own.words.every(isLiteral)) this.general.push(index)
      else for (const name of new Set(own.words)) this.byName.set(name, [...(this.byName.get(name) ?? []), index])
    }
    const isFinal = ({ keyword, words }: Condition) =>
      keyword === 'match' && words.some((word) => /^!?final$/i.test(word))
    this.hasFinalPass = blocks.some(({ conditions }) => conditions.some(isFinal))
  }

  /**
   * Adds to `values`, which holds what the command line has set already. Returns what ssh might have acted on for this
   * host and certlet does not, such as "Match exec".
   */
  apply(alias: string, values: Values): string[] {
    const skipped = this.pass(alias, alias, values, false)
    const canonicalises = /^(yes|true|always)$/i.test(values.get('canonicalizehostname')?.[0] ?? '')
    if (this.hasFinalPass || canonicalises) {
      const host = resolvedHost(alias, values)
      values.set('hostname', [host])
      skipped.push(...this.pass(host, alias, values, true))
    }
    return [...new Set(skipped), ...OPENSSH_ONLY.filter((keyword) => values.has(keyword.toLowerCase()))]
  }

  private pass(name: string, alias: string, values: Values, final: boolean): string[] {
    const skipped: string[] = []
    for (const index of [...this.general, ...(this.byName.get(name) ?? [])].sort((a, b) => a - b)) {
      const block = this.blocks[index]
      const unknown: string[] = []
      const holds = ({ keyword, words }: Condition) =>
        keyword === 'host' ? matchesList(words, name) : this.matchHolds(words, alias, values, final, unknown)
      if (!block?.conditions.every(holds)) continue
      for (const { keyword, words } of block.settings) {
        if (!canSet(keyword, values)) continue
        if (unknown.length > 0) skipped.push(`Match ${unknown[0]}`)
        else values.set(keyword, [...new Set([...(values.get(keyword) ?? []), ...words])])
      }
    }
    return skipped
  }

  /** Evaluates the supported criteria. The others, such as exec, are added to `unknown`. */
  private matchHolds(words: string[], alias: string, values: Values, final: boolean, unknown: string[]): boolean {
    const rest = [...words]
    const listHas = (text: string) => matchesList((rest.shift() ?? '').split(','), text)
    const listHasHost = (host: string) => matchesList((rest.shift() ?? '').toLowerCase().split(','), host.toLowerCase())
    const criteria = new Map([
      ['all', () => true],
      ['final', () => final],
      ['canonical', () => final],
      ['host', () => listHasHost(resolvedHost(alias, values))],
      ['originalhost', () => listHasHost(alias)],
      ['user', () => listHas(values.get('user')?.[0] ?? this.localUser)],
      ['localuser', () => listHas(this.localUser)],
    ])
    for (let word = rest.shift(); word !== undefined; word = rest.shift()) {
      const criterion = word.replace(/^!/, '').toLowerCase()
      const test = criteria.get(criterion)
      if (test?.() === word.startsWith('!')) return false
      if (test) continue
      unknown.push(criterion)
      rest.shift()
    }
    return true
  }
}

/** Whether a line with this keyword can still take effect. */
function canSet(keyword: string, values: Values): boolean {
  if (REPEATABLE.has(keyword)) return true
  if (keyword === 'proxyjump' && values.has('proxycommand')) return false
  if (keyword === 'proxycommand' && !/^none$/i.test(values.get('proxyjump')?.[0] ?? 'none')) return false
  return !values.has(keyword)
}

export function resolvedHost(alias: string, values: Values): string {
  const name = values.get('hostname')?.[0]?.replace(/%[h%]/g, (token) => (token === '%h' ? alias : '%')) ?? alias
  // ssh normalises an address, and known_hosts holds the normalised form.
  const normalised = /^([\d.]+|[\da-f:]+)$/i.test(name) && ipaddr.isValid(name) ? ipaddr.parse(name).toString() : name
  if (normalised.toLowerCase() !== name.toLowerCase()) return normalised
  // The zone of an IPv6 address is an interface's name, in which case matters.
  return name.includes(':') ? name : name.toLowerCase()
}
