import { mkdirSync, readdirSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { Ledger } from '../../../src/core/folder/ledger.js'
import { NodeStateStore } from '../../../src/core/folder/node-state.js'
import { issued, read, scratch, thrown } from './support.js'

const LOG = 'state/nodes.jsonl'
const line = (node, set, year = 2020) => `${JSON.stringify({ version: 1, at: `${year}-01-01T00:00:00Z`, node, set })}\n`

function withLog(text, dir = scratch()) {
  mkdirSync(join(dir, 'state'), { recursive: true })
  writeFileSync(join(dir, LOG), text)
  return dir
}

test('reading, and an update that changes nothing, write nothing', async () => {
  const dir = scratch()
  const memory = new NodeStateStore(dir)
  await memory.update('a', { pin: undefined })
  await memory.forget(['a'])
  expect([memory.get('a'), [...new Ledger(dir).entries()], readdirSync(dir)]).toEqual([{}, [], []])
  for (let round = 0; round < 2; round++) await memory.update('a', { sans: ['a'] })
  expect(read(dir, LOG).match(/\n/g)).toHaveLength(1)
})

test('two writers agree with a plain map', async () => {
  const maybe = (...values) => fc.constantFrom(undefined, ...values)
  const patch = fc.record(
    { pin: maybe('x', 'y\n'), holdsCaKey: maybe(true, false), sans: maybe([], ['a']) },
    { requiredKeys: [] },
  )
  const names = ['a', '__proto__', 'constructor']
  const steps = fc.array(fc.tuple(fc.nat(1), fc.constantFrom(...names), fc.option(patch)))
  const agree = async (list) => {
    const dir = scratch()
    const writers = [new NodeStateStore(dir), new NodeStateStore(dir)]
    const model = new Map()
    for (const [who, name, change] of list) {
      await (change ? writers[who].update(name, change) : writers[who].forget([name]))
      model.set(name, change ? { ...model.get(name), ...change } : {})
    }
    for (const memory of [...writers, new NodeStateStore(dir)]) {
      memory.refresh()
      for (const name of names) expect(memory.get(name)).toEqual(model.get(name) ?? {})
    }
  }
  await fc.assert(fc.asyncProperty(steps, agree), { seed: 1, numRuns: 40 })
})

test('a log cut at any byte keeps its whole records, and takes more', async () => {
  const dir = scratch()
  const last = Buffer.from(line('b', { pin: 'é' }))
  for (let length = 0; length <= last.length; length++) {
    withLog(Buffer.concat([Buffer.from(line('a', { pin: 'p' })), last.subarray(0, length)]), dir)
    const first = new NodeStateStore(dir)
    await first.update('c', { pin: 'q' })
    first.refresh()
    for (const memory of [first, new NodeStateStore(dir)])
      expect(['a', 'b', 'c'].map((name) => memory.get(name).pin)).toEqual([
        'p',
        length >= last.length - 1 ? 'é' : undefined,
        'q',
      ])
  }
})

test.each([
  ['CRLF and a BOM', `\ufeff${line('a', { pin: 'new' }).replace('\n', '\r\n\r\n')}`],
  ['zeros from a power cut', `${line('a', { pin: 'new' })}\0\0\0\0`],
  ['lines that a merge put out of order', line('a', { pin: 'new' }, 2021) + line('a', { pin: 'old' })],
  ['a time from a clock that runs ahead', line('a', { pin: 'new' }, 2999)],
])('a log with %s is read and updated', async (_, text) => {
  const dir = withLog(text)
  expect(new NodeStateStore(dir).get('a')).toEqual({ pin: 'new' })
  await new NodeStateStore(dir).update('a', { pin: 'newer' })
  expect(new NodeStateStore(dir).get('a')).toEqual({ pin: 'newer' })
})

test.each([
  ['<<<<<<< HEAD\n', 'merge-conflict'],
  ['{"version":2}\n', 'newer-format'],
  ['{"version":1,"at":\n', 'bad-state'],
  [line('a', { pin: 7 }), 'bad-state'],
  ['x'.repeat(1024 * 1024), 'bad-state'],
])('bad line %# is refused, each time, and kept', async (bad, code) => {
  const text = line('a', { pin: 'p' }) + bad
  const dir = withLog(text)
  const memory = new NodeStateStore(dir)
  await expect(memory.update('b', { pin: 'q' })).rejects.toMatchObject({ code, exitCode: 2 })
  expect(thrown(() => memory.get('a')).message).toContain('nodes.jsonl, line 2: ')
  expect(read(dir, LOG) === text).toBe(true)
})

test('compaction keeps every value, and a reader follows it', async () => {
  const dir = withLog(line('a', { later: 1, pin: 'p' }) + line('a', { address: 'old' }).repeat(600))
  const reader = new NodeStateStore(dir)
  reader.refresh()
  await new NodeStateStore(dir).update('a', { address: 'new' })
  reader.refresh()
  expect(reader.get('a')).toEqual({ later: 1, pin: 'p', address: 'new' })
  expect(read(dir, LOG).match(/\n/g)).toHaveLength(2)
})

test('a file that git rewrote is read again', () => {
  const dir = withLog(line('a', { pin: 'p' }))
  const memory = new NodeStateStore(dir)
  memory.refresh()
  withLog(line('b', { pin: 'q' }), dir)
  memory.refresh()
  expect([memory.get('a'), memory.get('b')]).toEqual([{}, { pin: 'q' }])
})

test('an update that was not saved is not remembered', async () => {
  const dir = scratch()
  const memory = new NodeStateStore(dir)
  rmSync(dir, { recursive: true })
  await expect(memory.update('a', { pin: 'p' })).rejects.toMatchObject({ code: 'write-failed' })
  expect(memory.get('a')).toEqual({})
  mkdirSync(dir)
  await memory.update('a', { pin: 'p' })
  expect(new NodeStateStore(dir).get('a')).toEqual({ pin: 'p' })
})

test('the ledger keeps every entry in order, past the size of one read', async () => {
  const ledger = new Ledger(scratch())
  const entries = Array.from({ length: 8000 }, (_, index) => issued(`node-${index}`))
  await Promise.all(entries.map((entry) => ledger.record(entry)))
  expect(ledger.issuers()).toEqual(new Set(['ca-1']))
  await ledger.record(issued('last', 'ca-2'))
  expect(ledger.issuers()).toEqual(new Set(['ca-1', 'ca-2']))
  expect([...ledger.entries()]).toEqual([...entries, issued('last', 'ca-2')])
})
