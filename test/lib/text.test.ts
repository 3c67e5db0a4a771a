import fc from 'fast-check'
import { expect, test } from 'vitest'
import { decodeLeniently, decodeText, printable, shellQuote } from '../../src/lib/text.js'
import { seeded } from '../support/arbitraries.js'

const TEXT = 'name: Jürgen 鍵🔑\n# end\n'
const utf16le = (text) => Buffer.from(text, 'utf16le')

test.each([
  ['UTF-8', Buffer.from(TEXT)],
  ['UTF-8 with a BOM and CRLF', Buffer.from(`\uFEFF${TEXT.replaceAll('\n', '\r\n')}`)],
  ['UTF-16LE with a BOM and CR', utf16le(`\uFEFF${TEXT.replaceAll('\n', '\r')}`)],
  ['UTF-16BE with a BOM', utf16le(`\uFEFF${TEXT}`).swap16()],
])('%s is decoded', (_, bytes) => {
  expect(decodeText(bytes)).toBe(TEXT)
})

test('UTF-16 without a BOM is refused, with the way out', () => {
  for (const bytes of [utf16le(TEXT), utf16le(TEXT).swap16()]) {
    expect(() => decodeText(bytes)).toThrow('UTF-16 without a byte-order mark; save it as UTF-8')
    expect(decodeLeniently(bytes)).toContain('\0')
  }
})

test('NULs later in a file, as a power cut leaves them, do not stop the rest from being read', () => {
  expect(decodeText(Buffer.from('a line\n\0\0'))).toBe('a line\n\0\0')
})

test('a NUL anywhere in a shell word is refused', () => {
  expect(() => shellQuote('a long word\0')).toThrow('NUL')
})

test('bytes of another encoding are marked, not guessed', () => {
  expect(decodeText(Buffer.from('Jürgen', 'latin1'))).toBe('J\uFFFDrgen')
})

test('printable text holds no control character', () => {
  fc.assert(
    fc.property(fc.string({ unit: 'binary' }), (any) => !/[\p{Cc}\p{Cf}]/u.test(printable(any))),
    seeded(300),
  )
})
