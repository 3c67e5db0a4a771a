import { legacyHookDecode } from '@exodus/bytes/encoding-lite.js'

/** Escapes control and direction characters, so that untrusted text cannot drive a terminal or forge a line. */
export function printable(text: string): string {
  return text.replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (character) => {
    const code = character.codePointAt(0) ?? 0
    return code < 0x100 ? `\\x${code.toString(16).padStart(2, '0')}` : `\\u{${code.toString(16)}}`
  })
}

export function shorten(text: string, limit = 200): string {
  return text.length > limit ? `${text.slice(0, limit)}…` : text
}

/** A value from a user or a node, as it appears inside a message. */
export function quoted(text: string): string {
  return `"${printable(shorten(text, 100))}"`
}

export function plural(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? '' : 's'}`
}

/** "a, b, c and 7 more". */
export function listed(items: readonly string[], limit = 10): string {
  const rest = items.length - limit
  return items.slice(0, limit).join(', ') + (rest > 0 ? ` and ${rest} more` : '')
}

export function day(date: Date): string {
  return date.toISOString().slice(0, 10)
}

/** Quotes any text as one word for a POSIX shell. */
export function shellQuote(text: string): string {
  if (text.includes('\0')) throw new Error('a shell word cannot hold a NUL character')
  return `'${text.replaceAll("'", `'\\''`)}'`
}

/** A word of a command that is shown to people: quoted only if a shell would not take it as it is. */
export const shellWord = (text: string): string => (/^[\w./:=@-]+$/.test(text) ? text : shellQuote(printable(text)))

/** A shell script without its comment lines. */
export const withoutComments = (source: string): string => source.replace(/^[ \t]*#.*\n/gm, '')

export const NOT_TEXT = 'it is binary, or UTF-16 without a byte-order mark; save it as UTF-8 text'

/**
 * Decodes UTF-8, or the encoding that a byte-order mark names, and turns every line ending into "\n". Invalid bytes
 * become U+FFFD. Never fails, so it suits a file that may be binary.
 */
export function decodeLeniently(bytes: Uint8Array): string {
  return legacyHookDecode(bytes).replace(/\r\n?/g, '\n')
}

/** Decodes a file that must be text. The caller adds the file's name to the error. */
export function decodeText(bytes: Uint8Array): string {
  const text = decodeLeniently(bytes)
  // UTF-16 without a byte-order mark decodes with a NUL beside each character, and would be misread.
  if (text.slice(0, 2).includes('\0')) throw new Error(NOT_TEXT)
  return text
}

export function lineAt(text: string, offset: number): number {
  let line = 1
  for (let end = text.indexOf('\n'); end >= 0 && end < offset; end = text.indexOf('\n', end + 1)) line++
  return line
}

/** `*` matches any run of characters, and `?` any one. Unlike a regular expression, this never backtracks far. */
export function matchesGlob(text: string, pattern: string): boolean {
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
