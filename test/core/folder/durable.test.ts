import { chmodSync, lstatSync, mkdirSync, readdirSync, statSync, symlinkSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { writeDurably, writeFailure } from '../../../src/core/folder/storage/durable.js'
import { read, scratch, thrown } from './support.js'

test.each([
  ['a public file keeps its mode', 0o664, undefined, 0o664],
  ['a private file stays private', 0o600, undefined, 0o600],
  ['a secret becomes private', 0o644, 0o600, 0o600],
])('%s', (_, before, asked, after) => {
  const dir = scratch()
  const path = join(dir, 'file')
  writeFileSync(path, 'old')
  chmodSync(path, before)
  writeDurably(path, 'new', asked)
  expect([read(dir, 'file'), statSync(path).mode & 0o777, readdirSync(dir)]).toEqual(['new', after, ['file']])
})

test('a link is followed, even before its target exists', () => {
  const dir = scratch()
  symlinkSync('real', join(dir, 'link'))
  for (const text of ['first', 'second']) {
    writeDurably(join(dir, 'link'), text)
    expect([read(dir, 'real'), lstatSync(join(dir, 'link')).isSymbolicLink()]).toEqual([text, true])
  }
})

test('a failed write names the file and leaves nothing behind', () => {
  const dir = scratch()
  mkdirSync(join(dir, 'taken'))
  const error = thrown(() => writeDurably(join(dir, 'taken'), 'text'))
  expect([error.code, readdirSync(dir)]).toEqual(['write-failed', ['taken']])
  expect(error.message).toContain(join(dir, 'taken'))
})

test.each([
  ['ENOSPC', 'the disk is full'],
  ['EDQUOT', 'the disk is full'],
  ['EROFS', 'the file system is read-only'],
  ['EACCES', 'permission denied'],
])('%s is put in words', (code, cause) => {
  expect(writeFailure('/a', Object.assign(new Error(), { code })).message).toBe(`cannot write /a: ${cause}`)
})
