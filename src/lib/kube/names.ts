import { InputError } from '../errors.js'
import { quoted } from '../text.js'

/** What Kubernetes accepts for each. */
const RULES = {
  name: [/^(?=.{1,253}$)(?!.*(\.[.-]|-\.))[a-z\d]([a-z\d.-]*[a-z\d])?$/, 'lower-case letters, digits, "-" and "."'],
  namespace: [/^[a-z\d]([a-z\d-]{0,61}[a-z\d])?$/, 'up to 63 lower-case letters, digits and "-"'],
  key: [/^(?!\.$|\.\.)[\w.-]{1,253}$/, 'letters, digits, "-", "_" and "."'],
} as const

export const isObjectName = (text: string): boolean => RULES.name[0].test(text)
export const isNamespace = (text: string): boolean => RULES.namespace[0].test(text)

export function parseKubeName(kind: keyof typeof RULES, text: string, flag: string = kind): string {
  const [pattern, allowed] = RULES[kind]
  if (pattern.test(text)) return text
  throw new InputError('bad-flag', `Kubernetes would refuse --${flag} ${quoted(text)}`, `Use ${allowed}.`)
}

const IMAGE =
  /^(?=.{1,500}$)(([\w.-]+|\[[\da-f:]+\])(:\d+)?\/)?[a-z\d]([a-z\d._/-]*[a-z\d])?(:\w[\w.-]{0,127})?(@\w+:[\da-f]{32,})?$/

export const isImage = (text: string): boolean => IMAGE.test(text)
