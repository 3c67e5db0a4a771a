import { readFileSync } from 'node:fs'
import { expect, test } from 'vitest'
import { expectRecorded } from './record.js'

const read = (path) => readFileSync(new URL(`../../${path}`, import.meta.url), 'utf8')
const spaced = (id) => id.replaceAll(':', ' ')
const commands = Object.values(JSON.parse(read('oclif.manifest.json')).commands)
const spellings = ({ name, allowNo }) => [`--${name}`, ...(allowNo ? [`--no-${name}`] : [])]

function surfaceOf({ aliases, args, flags }) {
  const ofFlag = (flag) => [
    ...spellings(flag),
    ...[flag.char && `-${flag.char}`, flag.env && `$${flag.env}`, ...(flag.aliases ?? []).map((name) => `--${name}`)]
      .filter(Boolean)
      .map((other) => `--${flag.name} as ${other}`),
    ...(flag.options ?? []).map((option) => `--${flag.name}=${option}`),
  ]
  return [
    ...aliases.map((alias) => `alias ${spaced(alias)}`),
    ...Object.keys(args).map((name) => `argument ${name}`),
    ...Object.values(flags).flatMap(ofFlag),
  ]
}

test('commands, aliases and flags are as recorded', () => {
  expectRecorded('commands.json', Object.fromEntries(commands.map((each) => [spaced(each.id), surfaceOf(each)])))
})

test('every command has a summary and examples', () => {
  const lacking = commands.filter(({ summary, examples }) => !summary || !examples?.length)
  expect(lacking.map(({ id }) => id)).toEqual([])
})
