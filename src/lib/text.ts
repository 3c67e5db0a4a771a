/** Shows control and direction characters as escapes, so that foreign text cannot drive a terminal or forge a line. */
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

/** One word for a POSIX shell, whatever the text holds. */
export function shellQuote(text: string): string {
  if (text.includes('\0')) throw new Error('a shell word cannot hold a NUL character')
  return `'${text.replaceAll("'", `'\\''`)}'`
}

function encodingOf([first, second]: Uint8Array): string {
  const little = (first === 0xff && second === 0xfe) || (first !== 0 && second === 0)
  const big = (first === 0xfe && second === 0xff) || (first === 0 && second !== 0)
  return little ? 'utf-16le' : big ? 'utf-16be' : 'utf-8'
}

/** Reads a text file as editors save it: UTF-8 or UTF-16, with or without a BOM, with any line ending. */
export function decodeText(bytes: Uint8Array): string {
  return new TextDecoder(encodingOf(bytes)).decode(bytes).replace(/\r\n?/g, '\n')
}

export function lineAt(text: string, offset: number): number {
  let line = 1
  for (let end = text.indexOf('\n'); end >= 0 && end < offset; end = text.indexOf('\n', end + 1)) line++
  return line
}

/** The first line with bytes that `decodeText` cannot read, and would turn into U+FFFD. */
export function firstUndecodableLine(bytes: Buffer): number | undefined {
  const encoding = encodingOf(bytes)
  try {
    new TextDecoder(encoding, { fatal: true }).decode(bytes)
    return undefined
  } catch {
    // A U+FFFD that the file itself holds is no loss.
    const text = decodeText(
      encoding === 'utf-8' ? Buffer.from(bytes.toString('latin1').replaceAll('\xef\xbf\xbd', '?'), 'latin1') : bytes,
    )
    return lineAt(text, text.indexOf('\uFFFD'))
  }
}

const globs = new Map<string, RegExp>()

/** `*` stands for any run of characters and `?` for one. */
export function matchesGlob(text: string, glob: string): boolean {
  let pattern = globs.get(glob)
  if (!pattern) {
    const source = glob
      .replace(/[\\^$.+()[\]{}|]/g, '\\$&')
      .replace(/\*+/g, '.*')
      .replaceAll('?', '.')
    pattern = new RegExp(`^${source}$`, 's')
    globs.set(glob, pattern)
  }
  return pattern.test(text)
}
