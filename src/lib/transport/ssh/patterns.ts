import { matchesGlob } from '../../text.js'

/** Whether a pattern names just itself. */
export function isLiteral(pattern: string): boolean {
  return !/^!|[*?]/.test(pattern)
}

/** OpenSSH's pattern lists: one pattern must match, and none of those that begin with "!". */
export function matchesList(patterns: readonly string[], text: string): boolean {
  const matching = patterns.filter((pattern) => matchesGlob(text, pattern.replace(/^!/, '')))
  return matching.length > 0 && !matching.some((pattern) => pattern.startsWith('!'))
}
