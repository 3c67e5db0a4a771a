import { readFileSync } from 'node:fs'
import { expect, test } from 'vitest'

test('the lockfile ties no package to a registry', () => {
  const { packages } = JSON.parse(readFileSync(new URL('../../package-lock.json', import.meta.url), 'utf8'))
  expect(Object.keys(packages).filter((path) => packages[path].resolved)).toEqual([])
})
