// A page's own tests fail if they leave a command out. This one fails if a page has no such tests.
import { readdirSync } from 'node:fs'
import { expect, test } from 'vitest'
import { commandsIn, PAGES, pathOf, read } from './markdown.js'

const sourcesIn = (folder: string, ending: string) =>
  readdirSync(pathOf(folder))
    .filter((name) => name.endsWith(ending))
    .map((name) => read(`${folder}/${name}`))
    .join('\n')

const sandboxTests = sourcesIn('test/docs', '.slow.test.ts')
const labTests = sourcesIn('test/lab/docs-tests', '.test.ts')
const checks = `${read('.ci/run')}\n${read('scripts/check-install')}`.replace(/^ *#.*/gm, '')

const IS_RUN = {
  sandbox: (page) => sandboxTests.includes(`describePage('${page}'`),
  lab: (page) => labTests.includes(`describePage('${page}'`),
  ci: (_page, command) => checks.includes(command),
}

/** Their commands are the project's own tests and benchmarks. */
const FOR_DEVELOPERS = ['docs/architecture.md', 'docs/performance.md']

test.each(PAGES.filter((page) => !FOR_DEVELOPERS.includes(page)))('something runs each command of %s', (page) => {
  const unrun = commandsIn(read(page)).filter(({ text, place }) => !IS_RUN[place]?.(page, text))
  expect(unrun.map(({ text }) => text)).toEqual([])
})
