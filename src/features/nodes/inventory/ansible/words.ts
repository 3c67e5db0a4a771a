/** A quoted run, an escape, a {{ template }} (which people leave unquoted), spaces, or any other character. */
const PIECE = /'([^']*)'|"((?:[^"\\]|\\.)*)"|\\(.)|(\{\{[^{}]*\}\})|(\s+)|./gsy

/** Splits as a shell does, up to a comment. Undefined if a quote is not closed. */
export function splitWords(text: string): string[] | undefined {
  const words: string[] = []
  let word: string | undefined
  for (const [piece, single, double, escaped, template, space] of text.matchAll(PIECE)) {
    if (piece === '#' || (piece === ';' && word === undefined)) break
    if (piece === '"' || piece === "'") return undefined
    if (space !== undefined && word !== undefined) words.push(word)
    const literal = single ?? double?.replace(/\\(["\\])/g, '$1') ?? escaped ?? template ?? piece
    word = space === undefined ? (word ?? '') + literal : undefined
  }
  return word === undefined ? words : [...words, word]
}
