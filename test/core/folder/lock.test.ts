import { mkdirSync, readdirSync, writeFileSync } from 'node:fs'
import { hostname } from 'node:os'
import { join } from 'node:path'
import { setImmediate as turn } from 'node:timers/promises'
import { expect, test } from 'vitest'
import { withFolderLock } from '../../../src/core/folder/lock/folder-lock.js'
import { thisProcess } from '../../../src/core/folder/lock/owner.js'
import { read, scratch, writers } from './support.js'

function lockedBy(owner) {
  const dir = scratch()
  mkdirSync(join(dir, '.certlet.lock'))
  const text = typeof owner === 'string' ? owner : JSON.stringify({ version: 1, ...thisProcess(), ...owner })
  writeFileSync(join(dir, '.certlet.lock', 'ticket'), text)
  return dir
}

test('calls from one process take turns, nested ones too, and a failure frees the lock', async () => {
  const dir = scratch()
  const events = []
  const step = (name) =>
    withFolderLock(dir, async () => {
      events.push(`${name} in`)
      await turn()
      events.push(`${name} out`)
    })
  const failing = withFolderLock(dir, () => Promise.reject(new Error('no')))
  const outer = withFolderLock(dir, () => Promise.all([step('a'), step('b')]))
  await Promise.all([expect(failing).rejects.toThrow('no'), outer, step('c')])
  expect(events).toEqual(['a in', 'a out', 'b in', 'b out', 'c in', 'c out'])
  expect(readdirSync(dir)).toEqual([])
})

test('a live owner is named, and is waited for', async () => {
  const dir = scratch()
  const holder = writers()('hold', dir)
  await holder.ready
  await expect(withFolderLock(dir, () => 'mine', 20)).rejects.toMatchObject({
    code: 'folder-locked',
    message: expect.stringContaining(`process ${holder.child.pid} on ${hostname()}`),
  })
  const waiting = withFolderLock(dir, () => 'mine')
  holder.child.stdin.end()
  expect([await waiting, await holder.exit]).toEqual(['mine', 0])
})

test('after kill -9 of the owner, five takers go through one at a time', async () => {
  const dir = scratch()
  const start = writers()
  writeFileSync(join(dir, 'count'), '0')
  const holder = start('hold', dir)
  const takers = Array.from({ length: 5 }, () => start('count', dir))
  await Promise.all([holder, ...takers].map(({ ready }) => ready))
  holder.child.kill('SIGKILL')
  await holder.exit
  for (const { child } of takers) child.stdin.end()
  expect(await Promise.all(takers.map(({ exit }) => exit))).toEqual(Array(5).fill(0))
  expect([read(dir, 'count'), readdirSync(dir)]).toEqual(['5', ['count']])
})

test.each([
  ['whose pid was reused', { started: '1' }],
  ['from before a reboot', { boot: 'earlier' }],
  ['garbled by a power cut', ''],
])('an owner %s is replaced without waiting', async (_, owner) => {
  expect(await withFolderLock(lockedBy(owner), () => 'mine', 0)).toBe('mine')
})

test.each([
  ['on another machine', { host: 'elsewhere', boot: 'other', started: '1' }, 'folder-locked'],
  ['in another container', { pidNamespace: 'pid:[1]', started: '1' }, 'folder-locked'],
  ['with a newer format', { version: 2, started: '1' }, 'newer-format'],
])('an owner %s is left alone', async (_, owner, code) => {
  await expect(withFolderLock(lockedBy(owner), () => 'mine', 0)).rejects.toMatchObject({ code })
})
