import { readdirSync } from 'node:fs'
import { join, resolve } from 'node:path'
import { LineType, parse } from 'ssh-config'
import { InputError } from '../../errors.js'
import { printable, quoted } from '../../text.js'
import { readSshFile } from './files.js'
import { matches } from './patterns.js'

const DEEPEST_INCLUDE = 16

// Other lines are not even parsed, so that nothing which certlet has no use for can stop it.
const KEYWORDS = new Set(
  `host match include hostname user port identityfile identitiesonly identityagent certificatefile proxyjump
  proxycommand hostkeyalias userknownhostsfile globalknownhostsfile stricthostkeychecking hashknownhosts`.split(/\s+/),
)

/** A Host or Match line. */
export interface Condition {
  keyword: 'host' | 'match'
  words: string[]
}

/** Settings that apply if every condition holds: the block's own, and those around the Include that led to it. */
export interface Block {
  conditions: Condition[]
  settings: { keyword: string; words: string[] }[]
}

/** An ssh_config file and all that it includes, in order. */
export function readBlocks(path: string, home: string, around: Condition[] = [], depth = 0): Block[] {
  let block: Block = { conditions: around, settings: [] }
  const blocks = [block]
  for (const [index, line] of (readSshFile(path) ?? '').split('\n').entries()) {
    const keyword = /^\s*(\w*)/.exec(line)?.[1]?.toLowerCase() ?? ''
    if (!KEYWORDS.has(keyword)) continue
    const bad = (cause: string) =>
      new InputError('bad-ssh-config', `line ${index + 1} of ${printable(path)} ${cause}`, 'Correct that line.')
    const words = wordsOf(line.trim(), keyword)
    if (!words) throw bad(`has no value, or an open quote: ${quoted(line.trim())}`)
    if (keyword === 'host' || keyword === 'match') {
      block = { conditions: [...around, { keyword, words }], settings: [] }
      blocks.push(block)
    } else if (keyword === 'include') {
      if (depth === DEEPEST_INCLUDE) throw bad('includes files in a circle')
      for (const file of words.flatMap((word) =>
        glob(
          resolve(
            home,
            '.ssh',
            word.replace(/^~(?=\/)/, () => home),
          ),
        ),
      )) {
        for (const included of readBlocks(file, home, block.conditions, depth + 1)) blocks.push(included)
      }
      block = { conditions: block.conditions, settings: [] }
      blocks.push(block)
    } else block.settings.push({ keyword, words })
  }
  return blocks.filter(({ settings }) => settings.length > 0)
}

function wordsOf(line: string, keyword: string): string[] | undefined {
  const value = line.slice(keyword.length).replace(/^\s*=?\s*/, '')
  if (keyword === 'proxycommand') return [value]
  try {
    // The library splits a value into words for a few keywords only, and Host is one of them.
    const [directive] = parse(`Host ${value}`)
    if (directive?.type !== LineType.DIRECTIVE) return undefined
    return typeof directive.value === 'string' ? [directive.value] : directive.value.map(({ val }) => val)
  } catch {
    return undefined
  }
}

function glob(pattern: string): string[] {
  let paths = ['/']
  for (const part of pattern.split('/')) {
    const wanted = (name: string) => matches(part, name) && (part.startsWith('.') || !name.startsWith('.'))
    const namesIn = (folder: string) => (/[*?]/.test(part) ? list(folder).filter(wanted) : [part])
    paths = paths.flatMap((folder) => namesIn(folder).map((name) => join(folder, name)))
  }
  return paths
}

function list(folder: string): string[] {
  try {
    return readdirSync(folder).sort()
  } catch {
    return []
  }
}
