import { mkdirSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { expect, test } from 'vitest'
import { defaultFolder } from '../../../src/features/setup/choose-folder.js'
import { scratch } from '../../support/cli.js'

function put(dir, file) {
  mkdirSync(dirname(join(dir, file)), { recursive: true })
  writeFileSync(join(dir, file), '')
}

const choose = (cwd, home, uid = 'a') => defaultFolder(async () => uid, { cwd, home })

test.each([
  [[], 'here'],
  [['certlet.yaml', 'notes.txt'], 'here'],
  [['pki/kubelet-ca.crt', 'admin.conf'], 'here'],
  [['notes.txt'], 'home'],
  [['.git/HEAD'], 'home'],
])('in a directory with %j the folder is %s', async (files, where) => {
  const [cwd, home] = [scratch(), scratch()]
  for (const file of files) put(cwd, file)
  const dir = await choose(cwd, home)
  if (where === 'here') expect(dir).toBe(cwd)
  else expect(dirname(dir)).toBe(join(home, '.certlet'))
})

test('even an empty home gets a folder of its own, one for each cluster, which an empty directory then yields to', async () => {
  const home = scratch()
  const dir = await choose(home, home)
  expect(dirname(dir)).toBe(join(home, '.certlet'))
  expect(await choose(home, home, 'b')).not.toBe(dir)
  put(dir, 'certlet.yaml')
  expect(await choose(scratch(), home)).toBe(dir)
})
