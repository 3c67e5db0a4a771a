import { tryOr } from './errors.js'

/** Undefined for text that is not JSON. The parser's own error would quote the text, which may hold a secret. */
export function parseJson(text: string | Buffer): unknown {
  return tryOr(undefined, () => JSON.parse(text.toString()))
}
