import { createReadStream } from 'node:fs'
import { buffer } from 'node:stream/consumers'
import * as z from 'zod/mini'
import { parseYamlDocument, unquotedCause } from '../bounded-yaml.js'
import { codeOf, InputError, messageOf } from '../errors.js'
import { decodeText, lineAt, printable, quoted } from '../text.js'

const MAX_BYTES = 16 * 1024 * 1024
const CHECK = 'Correct the kubeconfig, or name another with --kubeconfig.'

export const optionalText = z.nullish(z.string())
const named = z.nullish(z.array(z.looseObject({ name: z.string() })))
const fileSchema = z.object({
  kind: z.nullish(z.literal('Config')),
  'current-context': optionalText,
  clusters: named,
  contexts: named,
  users: named,
})

export type KubeconfigFile = z.infer<typeof fileSchema> & { path: string }

/** `cause` must not quote the file: any line of it can be a secret. */
export function badKubeconfig(where: string, cause: string, hint = CHECK): InputError {
  return new InputError('bad-kubeconfig', `${printable(where)}: ${cause}`, hint)
}

/** A kubeconfig, or a file that one names. It may be a pipe. */
export async function readConfigFile(path: string, what: string): Promise<string> {
  const bytes = await buffer(createReadStream(path, { end: MAX_BYTES })).catch((error: unknown) => {
    const cause = codeOf(error) === 'ENOENT' ? 'there is no such file' : (codeOf(error) ?? 'it is no file')
    const hint = 'Check that it is a file, and that you may read it.'
    throw new InputError('bad-kubeconfig', `cannot read ${what}: ${cause}`, hint)
  })
  if (bytes.length > MAX_BYTES) throw new InputError('bad-kubeconfig', `${what} is larger than 16 MiB`, CHECK)
  try {
    return decodeText(bytes)
  } catch (error) {
    throw new InputError('bad-kubeconfig', `cannot read ${what}: ${messageOf(error)}`, CHECK)
  }
}

export function validate<T>(schema: z.ZodMiniType<T>, value: unknown, where: string): T {
  const { data, error } = z.safeParse(schema, value ?? {})
  if (!error) return data
  const [issue] = error.issues
  if (!issue?.path.length) throw badKubeconfig(where, 'it does not have the structure of a kubeconfig')
  const wanted = issue.code === 'invalid_type' ? `must be of type ${issue.expected}` : 'has a value that is not allowed'
  throw badKubeconfig(where, `${issue.path.join('.')} ${wanted}`)
}

export async function readKubeconfigFile(path: string): Promise<KubeconfigFile> {
  // CI jobs often pass the file's contents by mistake, and an error must not print them.
  if (/\n|^\s*\{|^[\w+/=]{256,}$/.test(path))
    throw badKubeconfig('--kubeconfig', "this is a file's contents, not its name", 'Save it, and give the path.')
  const text = await readConfigFile(path, `the kubeconfig ${printable(path)}`)
  const file = validate(fileSchema, parseYaml(path, text), path)
  for (const section of ['clusters', 'contexts', 'users'] as const) {
    const names = new Set<string>()
    for (const { name } of file[section] ?? []) {
      if (names.has(name)) throw badKubeconfig(path, `two ${section} are named ${quoted(name)}`)
      names.add(name)
    }
  }
  return { ...file, path }
}

function parseYaml(path: string, text: string): unknown {
  const document = parseYamlDocument(text, { merge: true, uniqueKeys: false, logLevel: 'error' })
  const error = document.errors.find(({ code }) => code !== 'MULTIPLE_DOCS')
  if (error) {
    throw badKubeconfig(`${path}, line ${lineAt(text, error.pos[0])}`, unquotedCause(error))
  }
  try {
    return document.toJS()
  } catch {
    throw badKubeconfig(path, 'bad YAML (an alias has no anchor, or expands too far)')
  }
}
