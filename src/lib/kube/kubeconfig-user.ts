import { resolve } from 'node:path'
import * as z from 'zod/mini'
import { printable } from '../text.js'
import { badKubeconfig, type Entry, optionalText, readConfigFile } from './kubeconfig-file.js'

export const userSchema = z.object({
  'client-certificate': optionalText,
  'client-certificate-data': optionalText,
  'client-key': optionalText,
  'client-key-data': optionalText,
  token: optionalText,
  tokenFile: optionalText,
  username: optionalText,
  password: optionalText,
  exec: z.optional(z.unknown()),
  'auth-provider': z.optional(z.unknown()),
  as: optionalText,
  'as-uid': optionalText,
  'as-groups': z.nullish(z.array(z.string())),
  'as-user-extra': z.nullish(z.record(z.string(), z.array(z.string()))),
})

export type User = z.infer<typeof userSchema>

/** The headers that ask to act as another user. */
export function impersonation({ value, where }: Entry<User>): Record<string, string[]> {
  const extras = Object.entries(value['as-user-extra'] ?? {})
  const headers: [string, string[]][] = [
    ['impersonate-user', value.as ? [value.as] : []],
    ['impersonate-uid', value['as-uid'] ? [value['as-uid']] : []],
    ['impersonate-group', value['as-groups'] ?? []],
    ...extras.map(([key, values]): [string, string[]] => [`impersonate-extra-${encodeURIComponent(key)}`, values]),
  ]
  const set = headers.filter(([, values]) => values.length > 0)
  if (set.length > 0 && !value.as) throw badKubeconfig(where, 'as-uid, as-groups and as-user-extra need "as"')
  // Node writes headers in Latin-1, and the API server reads UTF-8.
  const asBytes = (text: string): string => Buffer.from(text).toString('latin1')
  return Object.fromEntries(set.map(([name, values]) => [name, values.map(asBytes)]))
}

/** The PEM text that an entry gives as a path in FIELD, or in base64 in FIELD-data. */
export async function pemOf<Field extends string>(
  { value, where, dir }: Entry<Partial<Record<NoInfer<Field | `${Field}-data`>, string | null | undefined>>>,
  field: Field,
): Promise<string | undefined> {
  const [path, data] = [value[field], value[`${field}-data`]]
  if (path && data) throw badKubeconfig(where, `both ${field} and ${field}-data are set`, 'Keep one.')
  if (!path && !data) return undefined
  // The path is not shown: it may be the key itself, pasted into the wrong field.
  const pem = path
    ? await readConfigFile(resolve(dir, path), `the ${field} of ${printable(where)}`)
    : Buffer.from(data ?? '', 'base64').toString()
  if (pem.includes('-----BEGIN ')) return pem
  const hint = 'If the file came from "kubectl config view", run that again with --raw.'
  if (data) throw badKubeconfig(where, `${field}-data is not PEM in base64`, hint)
  throw badKubeconfig(where, `${field} is not a PEM file`)
}
