import type { Block, Condition } from './config-file.js'
import { isLiteral, matchesList } from './patterns.js'

/** For each keyword, in lower case, the words of its value. */
export type Values = Map<string, string[]>

const ADDS_UP = new Set(['identityfile', 'certificatefile'])

/**
 * Applies the blocks of an ssh_config as ssh does: the first value wins. The ssh-config library's own evaluation
 * knows no Include, reads every block for every host, and may run commands.
 */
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
      keyword === 'match' && words.some((word) => /^final$/i.test(word))
    this.hasFinalPass = blocks.some(({ conditions }) => conditions.some(isFinal))
  }

  /** Adds to `values`, which holds what the command line has set already. */
  apply(alias: string, values: Values): void {
    this.pass(alias, alias, values, false)
    if (!this.hasFinalPass) return
    const host = hostOf(alias, values)
    values.set('hostname', [host])
    this.pass(host, alias, values, true)
  }

  private pass(name: string, alias: string, values: Values, final: boolean): void {
    const holds = ({ keyword, words }: Condition) =>
      keyword === 'host' ? matchesList(words, name) : this.matchHolds(words, alias, values, final)
    for (const index of [...this.general, ...(this.byName.get(name) ?? [])].sort((a, b) => a - b)) {
      const block = this.blocks[index]
      if (!block?.conditions.every(holds)) continue
      for (const { keyword, words } of block.settings) {
        if (ADDS_UP.has(keyword)) values.set(keyword, [...new Set([...(values.get(keyword) ?? []), ...words])])
        else if (keyword.startsWith('proxy') && (values.has('proxyjump') || values.has('proxycommand'))) continue
        else if (!values.has(keyword)) values.set(keyword, words)
      }
    }
  }

  private matchHolds(words: string[], alias: string, values: Values, final: boolean): boolean {
    const rest = [...words]
    const listHas = (text: string) => matchesList((rest.shift() ?? '').split(','), text)
    const listHasHost = (host: string) => matchesList((rest.shift() ?? '').toLowerCase().split(','), host.toLowerCase())
    const criteria = new Map([
      ['all', () => true],
      ['final', () => final],
      ['canonical', () => final],
      ['host', () => listHasHost(hostOf(alias, values))],
      ['originalhost', () => listHasHost(alias)],
      ['user', () => listHas(values.get('user')?.[0] ?? this.localUser)],
      ['localuser', () => listHas(this.localUser)],
    ])
    for (let word = rest.shift(); word !== undefined; word = rest.shift()) {
      // A block with any other criterion, such as exec, never applies.
      const test = criteria.get(word.replace(/^!/, '').toLowerCase())
      if (!test || test() === word.startsWith('!')) return false
    }
    return true
  }
}

export function hostOf(alias: string, values: Values): string {
  const name = values.get('hostname')?.[0]?.replace(/%[h%]/g, (token) => (token === '%h' ? alias : '%')) ?? alias
  // The zone of an IPv6 address is an interface's name, in which case matters.
  return name.includes(':') ? name : name.toLowerCase()
}
