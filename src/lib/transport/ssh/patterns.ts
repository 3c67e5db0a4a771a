/** Whether a pattern names just itself. */
export function isLiteral(pattern: string): boolean {
  return !/^!|[*?]/.test(pattern)
}

/** OpenSSH's pattern lists: one pattern must match, and none of those that begin with "!". */
export function matchesList(patterns: readonly string[], text: string): boolean {
  let matched = false
  for (const pattern of patterns) {
    if (!pattern.startsWith('!')) matched ||= matches(pattern, text)
    else if (matches(pattern.slice(1), text)) return false
  }
  return matched
}

/** "*" is any run of characters and "?" any one. Unlike a regular expression, this never backtracks far. */
export function matches(pattern: string, text: string): boolean {
  let at = 0
  let star = -1
  let starFrom = 0
  for (let read = 0; read < text.length; ) {
    if (pattern[at] === '*') {
      star = at++
      starFrom = read
    } else if (pattern[at] === '?' || pattern[at] === text[read]) {
      at++
      read++
    } else if (star >= 0) {
      at = star + 1
      read = ++starFrom
    } else return false
  }
  while (pattern[at] === '*') at++
  return at === pattern.length
}
