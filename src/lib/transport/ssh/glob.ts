import { readdirSync } from 'node:fs'
import { join } from 'node:path'

const CLASSES: Record<string, string> = {
  alnum: 'A-Za-z0-9',
  alpha: 'A-Za-z',
  blank: ' \\t',
  digit: '0-9',
  lower: 'a-z',
  punct: '!-/:-@[-`{-~',
  space: '\\s',
  upper: 'A-Z',
  xdigit: '0-9A-Fa-f',
}
/** An escaped character, a set in brackets, or any other character. */
const PIECE = /\\(.)|\[(!?)(\]?(?:\[:\w+:\]|\\.|[^\]])*)\]|./gsu

const literal = (character: string): string => `\\u{${character.codePointAt(0)?.toString(16)}}`

export const escapeGlob = (path: string): string => path.replace(/[\\*?[]/g, '\\$&')

/** The paths that an absolute pattern stands for, as glob(3) finds and sorts them. They need not exist. */
export function glob(pattern: string): string[] {
  let paths = ['/']
  for (const part of pattern.split('/')) {
    const wanted = /[\\*?[]/.test(part) ? toRegExp(part) : undefined
    const isWanted = (name: string) => wanted?.test(name) && (part.startsWith('.') || !name.startsWith('.'))
    paths = paths.flatMap((folder) =>
      (wanted ? list(folder).filter(isWanted) : [part]).map((name) => join(folder, name)),
    )
  }
  return paths.sort()
}

function toRegExp(part: string): RegExp {
  const source = part.replace(PIECE, (piece, escaped?: string, not?: string, set?: string) => {
    if (set) return `[${not && '^'}${set.replace(/\[:(\w+):\]|(\\?.)(?:-(\\?.))?/gsu, member)}]`
    if (piece === '*') return '.*'
    return piece === '?' ? '.' : [...(escaped ?? piece)].map(literal).join('')
  })
  return new RegExp(`^${source}$`, 'su')
}

function member(_: string, name: string | undefined, from = '', to = from): string {
  if (name) return Object.hasOwn(CLASSES, name) ? (CLASSES[name] ?? '') : ''
  const [first = '', last = ''] = [from, to].map((text) => [...text].at(-1))
  return first <= last ? `${literal(first)}-${literal(last)}` : ''
}

function list(folder: string): string[] {
  try {
    return readdirSync(folder)
  } catch {
    return []
  }
}
