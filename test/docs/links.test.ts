import { existsSync, readdirSync, readFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { expect, test } from 'vitest'
import { anchorsIn, PAGES, pathOf, proseOf, read } from './markdown.js'

function leadsSomewhere(file: string, anchor?: string): boolean {
  return existsSync(pathOf(file)) && (!anchor || anchorsIn(read(file)).includes(anchor))
}

test.each([...PAGES, 'CHANGELOG.md', 'test/lab/README.md'])('the links of %s lead to files and headings', (page) => {
  const links = [...proseOf(read(page)).matchAll(/]\((?!\w+:)([^)#]*)(?:#([^)]+))?\)/g)]
  const broken = links.filter(([, path, anchor]) => !leadsSomewhere(path ? join(dirname(page), path) : page, anchor))
  expect(broken.map(([link]) => link)).toEqual([])
})

test('the pages that messages and templates name exist', () => {
  const files = ['src', 'commands', 'templates'].flatMap((folder) =>
    readdirSync(pathOf(folder), { recursive: true, withFileTypes: true }).filter((item) => item.isFile()),
  )
  const broken = files.flatMap(({ parentPath, name }) => {
    const mentions = [...readFileSync(join(parentPath, name), 'utf8').matchAll(/(docs\/[\w-]+\.md)(?:#([\w-]+))?/g)]
    return mentions.filter(([, page, anchor]) => !leadsSomewhere(page, anchor)).map(([text]) => `${name}: ${text}`)
  })
  expect(broken).toEqual([])
})

test('the README links to every page', () => {
  expect(PAGES.slice(1).filter((page) => !read('README.md').includes(`](${page}`))).toEqual([])
})
