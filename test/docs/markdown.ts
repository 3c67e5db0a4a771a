import { readdirSync, readFileSync } from 'node:fs'
import { fileURLToPath } from 'node:url'

export const pathOf = (file: string) => fileURLToPath(new URL(`../../${file}`, import.meta.url))
export const read = (file: string) => readFileSync(pathOf(file), 'utf8')

export const PAGES = ['README.md', ...readdirSync(pathOf('docs')).map((name) => `docs/${name}`)]

export interface Command {
  text: string
  /** The number of its block on the page. */
  block: number
  /** The word after ```sh, which says who runs the block: `lab` or `ci`. With none, it is `sandbox`. */
  place: string
}

const FENCED = /^( *)```(.*)\n([\s\S]*?)^\1```$/gm

/** One line, with the lines that continue it and its here-document. */
const COMMAND = /^[^#\s](?:\\\n|.)*?<<'?(\w+)'?\n[\s\S]*?\n\1$|^[^#\s](?:\\\n|.)*/gm

export function commandsIn(markdown: string): Command[] {
  return [...markdown.matchAll(FENCED)].flatMap(([, indent, info, body], block) => {
    const [language, place = 'sandbox'] = info.split(' ')
    if (!['sh', 'bash', 'shell'].includes(language)) return []
    const lines = body.replace(new RegExp(`^${indent}`, 'gm'), '')
    return [...lines.matchAll(COMMAND)].map(([text]) => ({ text, block, place }))
  })
}

export const proseOf = (markdown: string) => markdown.replace(FENCED, '')

/** As GitHub makes them from the headings. */
export function anchorsIn(markdown: string): string[] {
  return [...proseOf(markdown).matchAll(/^#+ (.+)/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\p{L}\d _-]/gu, '')
      .replaceAll(' ', '-'),
  )
}
