import { readdirSync } from 'node:fs'
import { join, resolve } from 'node:path'
import { minimatch } from 'minimatch'
import { InputError, tryOr } from '../../errors.js'
import { printable, quoted } from '../../text.js'
import { homeOf, readSshFile } from './files.js'

const MAX_INCLUDE_DEPTH = 16
/** Turns off what minimatch has and glob(3) has not. */
const GLOB_3 = { nobrace: true, nocomment: true, noext: true, noglobstar: true, nonegate: true }

/** What only the system's ssh acts on, and may need in order to log in. */
export const OPENSSH_ONLY = ['CanonicalDomains', 'BindAddress', 'BindInterface', 'KnownHostsCommand', 'PKCS11Provider']

// Other lines are not parsed, so that an error in a setting that certlet ignores cannot stop it.
const KEYWORDS = new Set(
  `host match include hostname user port identityfile identitiesonly identityagent certificatefile proxyjump
  proxycommand hostkeyalias userknownhostsfile globalknownhostsfile stricthostkeychecking hashknownhosts
  canonicalizehostname ${OPENSSH_ONLY.join(' ').toLowerCase()}`.split(/\s+/),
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
    const [, name = '', value = ''] = /^"?(\w*)"?\s*=?\s*(.*)/s.exec(line.trim()) ?? []
    const keyword = name.toLowerCase().replace(/^identityfile2$/, 'identityfile')
    if (!KEYWORDS.has(keyword)) continue
    const bad = (cause: string) =>
      new InputError('bad-ssh-config', `line ${index + 1} of ${printable(path)} ${cause}`, 'Correct that line.')
    const words = wordsOf(keyword, value)
    if (!words?.[0]) throw bad(`has no value, or an open quote: ${quoted(line.trim())}`)
    if (keyword === 'host' || keyword === 'match') {
      block = { conditions: [...around, { keyword, words }], settings: [] }
      blocks.push(block)
    } else if (keyword === 'include') {
      if (depth === MAX_INCLUDE_DEPTH) throw bad('includes files in a circle')
      for (const file of words.flatMap((word) => includedBy(word, home))) {
        for (const included of readBlocks(file, home, block.conditions, depth + 1)) blocks.push(included)
      }
      block = { conditions: block.conditions, settings: [] }
      blocks.push(block)
    } else block.settings.push({ keyword, words })
  }
  return blocks.filter(({ settings }) => settings.length > 0)
}

/** Splits as ssh does, which is not quite as a shell does. Undefined if a quote is not closed. */
function splitWords(value: string): string[] | undefined {
  const words: string[] = []
  let word: string | undefined
  let quote = ''
  for (const [piece] of value.matchAll(/\\["'\\ ]|./gs)) {
    if (word === undefined && piece === '#') break
    if (!quote && /^[ \t]$/.test(piece)) {
      if (word !== undefined) words.push(word)
      word = undefined
    } else if (quote ? piece === quote : /^["']$/.test(piece)) {
      quote = quote ? '' : piece
      word ??= ''
    } else word = (word ?? '') + (quote && piece === '\\ ' ? piece : piece.slice(-1))
  }
  if (quote) return undefined
  return word === undefined ? words : [...words, word]
}

function wordsOf(keyword: string, value: string): string[] | undefined {
  if (keyword === 'proxycommand') return [value]
  if (keyword === 'proxyjump') return splitWords(value.replace(/#.*/, ''))
  const words = splitWords(value)
  // A criterion may be written "host=a" or "host = a".
  if (keyword === 'match') return words?.flatMap((word) => word.split(/^(!?\w*)=/).filter(Boolean))
  return words
}

const escapeGlob = (path: string): string => path.replace(/[\\*?[]/g, '\\$&')

function includedBy(word: string, home: string): string[] {
  const pattern = word.replace(/^~([^/]*)|\$\{(\w+)\}/g, (whole, user = '', variable?: string) =>
    escapeGlob((variable ? process.env[variable] : homeOf(user, home)) ?? whole),
  )
  return glob(resolve(escapeGlob(home), '.ssh', pattern))
}

/** The paths that an absolute pattern stands for, as glob(3) finds and sorts them. They need not exist. */
function glob(pattern: string): string[] {
  let paths = ['/']
  for (const part of pattern.split('/')) {
    const matches = (name: string) => minimatch(name, part, GLOB_3) && (part.startsWith('.') || !name.startsWith('.'))
    const namesIn = (folder: string) =>
      /[\\*?[]/.test(part) ? tryOr([], () => readdirSync(folder).filter(matches)) : [part]
    paths = paths.flatMap((folder) => namesIn(folder).map((name) => join(folder, name)))
  }
  return paths.sort()
}
