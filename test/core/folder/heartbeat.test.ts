import { mkdirSync, readdirSync, readFileSync, rmSync, statSync, utimesSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { afterEach, expect, test, vi } from 'vitest'
import { acquire, holdServiceLock } from '../../../src/core/folder/lock/lock-file.js'
import { thisProcess } from '../../../src/core/folder/lock/owner.js'
import { scratch } from './support.js'

const SERVICE = '.certlet.enrollment.lock.tmp'
const POD = { host: 'another-pod', pidNamespace: 'pid:[1]', pid: 1, beats: true }

function leftBy(owner, lock) {
  const dir = scratch()
  mkdirSync(join(dir, lock))
  writeFileSync(join(dir, lock, 'old'), JSON.stringify({ version: 1, ...thisProcess(), ...owner }))
  return dir
}

afterEach(() => vi.useRealTimers().restoreAllMocks())

test.each([
  [SERVICE, (dir) => holdServiceLock(dir, 'enrollment', 20)],
  ['.certlet.lock', (dir) => acquire(dir, 60_000, 20)],
])('%s is taken from a pod that has fallen silent', async (lock, take) => {
  const dir = leftBy(POD, lock)
  const release = await take(dir)
  expect(readdirSync(join(dir, lock))).toEqual([expect.not.stringMatching('old')])
  release()
  expect(readdirSync(dir)).toEqual([])
})

test('one beat from an owner out of sight refuses a second replica', async () => {
  const dir = leftBy(POD, SERVICE)
  const second = holdServiceLock(dir, 'enrollment', 60_000)
  utimesSync(join(dir, SERVICE, 'old'), 1, 1)
  await expect(second).rejects.toMatchObject({ code: 'already-serving' })
})

test.each([
  ['can be seen to run', { beats: true }],
  ['never promised to beat', { ...POD, beats: undefined }],
])('silence is not held against an owner that %s', async (_, owner) => {
  const dir = leftBy(owner, SERVICE)
  await expect(holdServiceLock(dir, 'enrollment', 0)).rejects.toMatchObject({ code: 'already-serving' })
})

test('a service beats, and learns that its lock was taken', async () => {
  vi.useFakeTimers({ toFake: ['setInterval', 'clearInterval'] })
  const exit = vi.spyOn(process, 'exit').mockReturnValue(undefined)
  const stderr = vi.spyOn(process.stderr, 'write').mockReturnValue(true)
  const dir = scratch()
  await holdServiceLock(dir, 'enrollment')
  const lock = join(dir, SERVICE)
  const file = join(lock, readdirSync(lock)[0])
  expect(JSON.parse(readFileSync(file, 'utf8')).beats).toBe(true)
  utimesSync(file, 1, 1)
  vi.advanceTimersToNextTimer()
  expect([statSync(file).mtimeMs > 1000, exit.mock.calls.length]).toEqual([true, 0])
  rmSync(file)
  vi.advanceTimersToNextTimer()
  expect(exit).toHaveBeenCalledExactlyOnceWith(1)
  expect(stderr).toHaveBeenCalledWith(expect.stringContaining('its lock is gone'))
})
