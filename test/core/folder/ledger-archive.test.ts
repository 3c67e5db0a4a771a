import { execFileSync } from 'node:child_process'
import { appendFileSync, chmodSync, mkdirSync, readdirSync, readFileSync, rmSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { Ledger } from '../../../src/core/folder/ledger.js'
import { scaffoldFolder } from '../../../src/core/folder/scaffold.js'
import { scratch } from '../../support/cli.js'
import { entry, fillLedger } from '../../support/ledger.js'

const MIB = 2 ** 20
const live = (dir) => join(dir, 'state/ledger.jsonl')
const archives = (dir) => readdirSync(join(dir, 'state')).filter((name) => name.startsWith('ledger-'))
const serials = (dir) => Array.from(new Ledger(dir).entries(), ({ serial }) => serial)

test('a full ledger moves to an archive at the next entry, and nothing is forgotten', async () => {
  const dir = scratch()
  const old = fillLedger(dir, 8 * MIB)
  chmodSync(live(dir), 0o660)
  const [service, other] = [new Ledger(dir), new Ledger(dir)]
  expect([...service.issuers()]).toEqual(['old'])
  const added = ['a', 'b', 'c', 'd']
  await Promise.all(added.map((serial, index) => [service, other][index % 2].record(entry(serial, 'new'))))
  await service.record(entry('e', 'new'))

  expect(statSync(live(dir)).size).toBeLessThan(MIB)
  expect(statSync(live(dir)).mode & 0o777).toBe(0o660)
  expect(archives(dir)).toHaveLength(1)
  expect(serials(dir).sort()).toEqual([...old, ...added, 'e'].sort())
  const has = (serial) => other.has({ serial, notBefore: new Date() })
  expect([old.at(-1), 'e', 'f'].map(has)).toEqual([true, true, false])
  // As in a clone of a commit that left the archive out.
  rmSync(join(dir, 'state', archives(dir)[0]))
  for (const ledger of [service, new Ledger(dir)]) expect([...ledger.issuers()]).toEqual(['old', 'new'])
})

test.each([
  ['one branch archives', false],
  ['both do', true],
])('git merges the ledger with each entry once when %s', async (_, both) => {
  const dir = scratch()
  const env = { PATH: process.env.PATH, HOME: dir }
  const git = (...args) =>
    execFileSync('git', ['-c', 'user.name=a', '-c', 'user.email=a@b', ...args], { cwd: dir, env })
  const commit = () => [git('add', '-A'), git('commit', '-qm', 'x')]
  scaffoldFolder(dir)
  const old = fillLedger(dir, 7.9 * MIB)
  const many = (prefix) => Array.from({ length: 100 }, (_, index) => `${prefix}${index}`)
  const [ours, theirs] = [many('a'), both ? many('b') : ['b']]
  git('init', '-qb', 'main')
  commit()
  git('checkout', '-qb', 'colleague')
  await new Ledger(dir).record(...theirs.map((serial) => entry(serial, 'theirs')))
  commit()
  git('checkout', '-q', 'main')
  await new Ledger(dir).record(...ours.map((serial) => entry(serial, 'ours')))
  commit()
  git('merge', '-q', '--no-edit', 'colleague')

  expect(archives(dir)).toHaveLength(both ? 2 : 1)
  expect(serials(dir).sort()).toEqual([...old, ...ours, ...theirs].sort())
  expect([...new Ledger(dir).issuers()].sort()).toEqual(['old', 'ours', 'theirs'])
})

test('a damaged ledger is left for its owner to mend, and still takes entries', async () => {
  const dir = scratch()
  mkdirSync(join(dir, 'state'))
  appendFileSync(live(dir), 'damaged\n')
  fillLedger(dir, 8 * MIB)
  await new Ledger(dir).record(entry('a'))
  expect(archives(dir)).toEqual([])
  expect(readFileSync(live(dir), 'utf8').slice(-3000)).toContain('"serial":"a"')
})
