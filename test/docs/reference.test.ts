import { execa } from 'execa'
import { expect, test } from 'vitest'
import { cli } from '../support/cli.js'
import { pathOf, read } from './markdown.js'

const commands = Object.values(JSON.parse(read('oclif.manifest.json')).commands)

test('docs/commands.md is what the help says now', async () => {
  const { stdout } = await execa(process.execPath, [pathOf('scripts/reference.js')])
  expect(read('docs/commands.md'), 'run: npm run docs').toBe(`${stdout}\n`)
})

test("each flag's help stands under its command, or where that refers to", () => {
  const sections = read('docs/commands.md').replaceAll('\\', '').split('\n## ')
  const section = (title) => sections.find((text) => text.startsWith(`${title}\n`))
  const missing = commands.flatMap(({ id, flags }) => {
    const own = section(id.replaceAll(':', ' '))
    const referred = [...own.matchAll(/As for \[(.+?)]/g)].map(([, title]) => section(title))
    const lines = [own, section('Shared flags'), ...referred].join('\n').split('\n')
    const isListed = ({ name, summary }) => lines.some((line) => line.includes(name) && line.includes(summary))
    return Object.values(flags).flatMap((flag) => (isListed(flag) ? [] : `${id} --${flag.name}`))
  })
  expect(missing).toEqual([])
})

test('help shows a description and its list of terms whole', async () => {
  const { stdout } = await cli().run('certs status --help')
  expect(stdout).toMatch(/DESCRIPTION\n {2}Covers only.*applies:\n {2}- not-enrolled: .*\n {2}- ok: /s)
})

test('the manual names every JSON field of the contract', () => {
  const [, section] = read('docs/configuration.md').split('\n## JSON\n')
  const spans = `${section}${read('docs/monitoring.md')}`.match(/`[^`\n]+`/g)
  const named = new Set(spans.flatMap((span) => span.match(/\w+/g)))
  const fields = Object.values(JSON.parse(read('test/contract/json.json'))).flat()
  expect(fields.filter((field) => !named.has(field.split('.').at(-1)))).toEqual([])
})
