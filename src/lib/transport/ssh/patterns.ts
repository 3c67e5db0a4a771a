import { matchesGlob } from '../../text.js'

/** Whether a pattern names just itself. */
export function isLiteral(pattern: string): boolean {
  return !/^!|[*?]/.test(pattern)
}

/** OpenSSH's pattern lists: one pattern must match, and none of those that begin with "!". */
export function matchesList(patterns: readonly string[], text: string): boolean {
  let matched = false
  for (const pattern of patterns) {
    if (!pattern.startsWith('!')) matched ||= matchesGlob(text, pattern)
    else if (matchesGlob(text, pattern.slice(1))) return false
  }
  return matched
}
