import type * as z from 'zod/mini'
import { InputError } from '../../../lib/errors.js'
import { didYouMean } from '../../../lib/suggest.js'
import { quoted } from '../../../lib/text.js'

type Keys = ReadonlyMap<string, readonly string[]>

const EXPECTED: Record<string, [kind: string, hint: string]> = {
  string: ['text', 'Write one value; put it in quotes if it begins with "[" or "{", or holds ": ".'],
  boolean: ['true or false', 'Write true or false.'],
  array: ['a list', 'Put each item on a line of its own, after "- ".'],
  object: ['a mapping', 'Write "key: value" lines; a node begins with "- name: NAME".'],
  port: ['a port', 'Give a whole number from 1 to 65535.'],
}

/** Turns zod's first issue into an error, and gives the path of the value that it is about. */
export function explain(
  issues: readonly z.core.$ZodIssue[],
  keys: Keys,
  root = '',
): { path: PropertyKey[]; error: InputError } {
  // A mistyped key also shows as a missing one. The typo is more useful to report.
  const issue = issues.find(({ code }) => code === 'unrecognized_keys') ?? issues[0]
  if (!issue) throw new Error('zod refused a value without a reason')
  const key = issue.path.findLast((step) => typeof step === 'string') ?? root
  if (issue.code !== 'unrecognized_keys') return { path: issue.path, error: badValue(issue, key) }
  const [unknown = ''] = issue.keys
  return { path: [...issue.path, unknown], error: unknownKey(unknown, key, keys) }
}

function unknownKey(key: string, parent: string, keys: Keys): InputError {
  const known = keys.get(parent) ?? []
  const rightParent = [...keys].find(([, candidates]) => candidates.includes(key))?.[0]
  const move = rightParent === '' ? 'It belongs at the top level. ' : `It belongs under "${rightParent}". `
  const hint = `${rightParent === undefined ? didYouMean(key, known) : move}The keys here are: ${known.join(', ')}.`
  return new InputError('unknown-key', `unknown key ${quoted(key)}`, hint)
}

function badValue(issue: z.core.$ZodIssue, key: string): InputError {
  if (issue.code === 'custom' && issue.params?.error instanceof InputError) return issue.params.error
  if (key === 'version') {
    const cause = issue.input === undefined ? 'is missing' : `must be 1, not ${shown(issue.input)}`
    return new InputError('bad-value', `version ${cause}`, 'Begin the file with "version: 1".')
  }
  if (issue.input === undefined) return new InputError('bad-value', `${key} is missing`, `Add "${key}: " and a value.`)
  const expected = /port$/i.test(key) ? 'port' : issue.code === 'invalid_type' ? issue.expected : ''
  const [kind, hint] = EXPECTED[expected] ?? ['something else', 'See docs/configuration.md.']
  const subject = typeof issue.path.at(-1) === 'number' ? `an item of ${key}` : key || 'the file'
  const cause = `${subject} must be ${kind}`
  if (!issue.path.includes('proxy')) return new InputError('bad-value', `${cause}, not ${shown(issue.input)}`, hint)
  // The value may be a password, so it is not quoted.
  return new InputError('bad-value', cause, 'Let certlet proxy set write it, or see docs/proxies.md.')
}

function shown(value: unknown): string {
  if (value === null) return 'nothing'
  if (typeof value !== 'object') return quoted(String(value))
  return Array.isArray(value) ? 'a list' : 'a mapping'
}
