import { readFileSync, writeFileSync } from 'node:fs'
import { fileURLToPath } from 'node:url'
import { execaSync } from 'execa'
import { expect } from 'vitest'

type Surface = Record<string, string[]>

const without = (surface: Surface, other: Surface) =>
  Object.entries(surface).flatMap(([key, items]) =>
    items.filter((item) => !other[key]?.includes(item)).map((item) => `${key}: ${item}`),
  )

/** Holds what certlet offers against a checked-in record. UPDATE_CONTRACT=1 adds to the record, and never removes. */
export function expectRecorded(name: string, offered: Surface) {
  const file = fileURLToPath(new URL(name, import.meta.url))
  const recorded: Surface = JSON.parse(readFileSync(file, 'utf8'))
  if (process.env.UPDATE_CONTRACT === '1') {
    for (const [key, items] of Object.entries(offered)) {
      recorded[key] = [...new Set([...(recorded[key] ?? []), ...items])].sort()
    }
    const keys = Object.keys(recorded).sort()
    writeFileSync(file, `${JSON.stringify(recorded, keys, 2)}\n`)
    execaSync('biome', ['format', '--write', file], { preferLocal: true })
  }
  expect(without(recorded, offered), 'gone, which breaks scripts that use it').toEqual([])
  expect(without(offered, recorded), 'new; record it with: UPDATE_CONTRACT=1 npm test test/contract').toEqual([])
}
