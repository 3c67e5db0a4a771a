import { readTemplate } from '../../lib/templates.js'
import { shellQuote, withoutComments } from '../../lib/text.js'
import type { ErrorTexts } from './reply.js'
import type { Secret } from './secret.js'

/** Shell functions that run on a node, and the errors that they raise with `fail CODE DETAIL`. */
export interface Shell {
  /** Files of templates/node, without ".sh". Each brings along those that its "# Uses:" line names. */
  uses?: readonly string[]
  /** A feature's own shell, imported as text from its folder. */
  sources?: readonly string[]
  errors?: ErrorTexts
}

/** It must be safe to run twice: `RemoteNode.run` sends it again if the first reply is lost. */
export interface NodeScript extends Shell {
  /** The shell function to call. */
  entry: string
}

export type Parameters = Record<string, string | number | boolean | Secret>

const templates = new Map<string, { text: string; uses: string[] }>()

function template(file: string): { text: string; uses: string[] } {
  let found = templates.get(file)
  if (!found) {
    const source = readTemplate(`node/${file}`)
    const uses = /^# Uses: (.*)/m.exec(source)?.[1]?.split(' ') ?? []
    found = { text: file.endsWith('.sh') ? withoutComments(source) : source, uses }
    templates.set(file, found)
  }
  return found
}

export const nodeTemplate = (file: string): string => template(file).text

/** Each file once, after those that it uses. */
function joinTemplates(names: readonly string[], included = new Set<string>()): string {
  let joined = ''
  for (const name of names) {
    if (included.has(name)) continue
    included.add(name)
    const { text, uses } = template(`${name}.sh`)
    joined += joinTemplates(uses, included) + text
  }
  return joined
}

/** True becomes 1, and false nothing. */
export function shellText(value: Parameters[string]): string {
  if (typeof value === 'boolean') return value ? '1' : ''
  return String(value)
}

export function assignments(parameters: Parameters): string {
  return Object.entries(parameters)
    .map(([key, value]) => `${key}=${shellQuote(shellText(value))}\n`)
    .join('')
}

/**
 * The whole is one compound command, so a shell that gets only part of it runs none of it, and nothing in it can read
 * the rest from standard input. The parameter `sealed` holds further ones, which are opened first.
 */
export function composeScript({ entry, uses = [], sources = [] }: NodeScript, parameters: Parameters): string {
  const sealed = 'sealed' in parameters
  const body = joinTemplates(['common', ...(sealed ? ['seal'] : []), ...uses]) + sources.map(withoutComments).join('')
  return `{\n${assignments(parameters)}${body}${sealed ? 'unseal\n' : ''}${entry}\nsection end\nexit 0\n} </dev/null\n`
}
