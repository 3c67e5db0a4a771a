import { dirname, resolve } from 'node:path'
import * as z from 'zod/mini'
import { InputError } from '../errors.js'
import { hostOf } from '../net/dial.js'
import type { TlsOptions } from '../net/handshake.js'
import type { HttpOptions } from '../net/http.js'
import { parseProxy } from '../net/proxy.js'
import { type Route, routeFromEnvironment } from '../net/route.js'
import { listed, printable, quoted } from '../text.js'
import { normalizeName } from '../x509/names.js'
import {
  badKubeconfig,
  type KubeconfigFile,
  optionalText,
  readConfigFile,
  readKubeconfigFile,
  validate,
} from './kubeconfig-file.js'
import { kubeconfigPaths } from './locate.js'

/** One context of a kubeconfig, with the files that it names read. */
export interface Kubeconfig {
  context: string
  server: URL
  /** The server's host, normalised. */
  host: string
  route: Route
  tls: TlsOptions
  /** Never from a file. */
  tunnel?: HttpOptions['tunnel']
  token?: string | undefined
  tokenFile?: string | undefined
  /** "user:password" */
  basic?: string | undefined
  plugin?: ExecPlugin | undefined
  impersonation: Record<string, string[]>
}

const contextSchema = z.object({ cluster: z.string(), user: optionalText })
const clusterSchema = z.object({
  server: z.string(),
  'certificate-authority': optionalText,
  'certificate-authority-data': optionalText,
  'tls-server-name': optionalText,
  'insecure-skip-tls-verify': z.nullish(z.boolean()),
  'proxy-url': optionalText,
  extensions: z.nullish(z.array(z.object({ name: z.string(), extension: z.optional(z.unknown()) }))),
})
const userSchema = z.object({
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
const execSchema = z.object({
  apiVersion: z.enum(['client.authentication.k8s.io/v1', 'client.authentication.k8s.io/v1beta1']),
  command: z.string().check(z.regex(/^[^\0]+$/)),
  args: z.nullish(z.array(z.string().check(z.regex(/^[^\0]*$/)))),
  env: z.nullish(z.array(z.object({ name: z.string(), value: z.string().check(z.regex(/^[^\0]*$/)) }))),
  installHint: z.nullish(z.string()),
  provideClusterInfo: z.nullish(z.boolean()),
  interactiveMode: z.nullish(z.enum(['Never', 'IfAvailable', 'Always'])),
})

export type ExecPlugin = z.infer<typeof execSchema> & { cluster: object | undefined }
type Cluster = z.infer<typeof clusterSchema>
type User = z.infer<typeof userSchema>

/** A cluster, context or user. `where` names it in errors, and its relative paths start from `dir`. */
interface Entry<T> {
  value: T
  where: string
  dir: string
}

export async function loadKubeconfig(
  choice: { kubeconfig?: string | undefined; context?: string | undefined },
  env = process.env,
): Promise<Kubeconfig> {
  const paths = kubeconfigPaths(choice.kubeconfig, env)
  if (paths.length === 0) {
    const cause = env.KUBECONFIG ? 'no file that KUBECONFIG names exists' : 'there is no ~/.kube/config'
    throw new InputError('no-kubeconfig', cause, 'Name a kubeconfig with --kubeconfig.')
  }
  const files = await Promise.all(paths.map(readKubeconfigFile))
  const name = choice.context || files.map((file) => file['current-context']).find(Boolean)
  if (!name) throw badKubeconfig(paths.join(', '), 'no current-context is set', chooseAContext(files))
  const context = entryOf(files, 'context', name, contextSchema).value
  const cluster = entryOf(files, 'cluster', context.cluster, clusterSchema)
  const { server, host, tls } = await serverOf(cluster)
  const anonymous = { context: name, server, host, route: routeOf(cluster, server, env), tls, impersonation: {} }
  if (!context.user) return anonymous
  const user = entryOf(files, 'user', context.user, userSchema)
  // As with kubectl, no credential travels in the clear. Plain HTTP is for "kubectl proxy", which adds its own.
  if (server.protocol === 'http:') return { ...anonymous, impersonation: impersonation(user) }

  if (user.value['auth-provider']) {
    const hint = 'Use an exec plugin in its place, such as kubelogin for OIDC, or a token.'
    throw badKubeconfig(user.where, 'auth-provider is not supported', hint)
  }
  const cert = await pemOf(user, 'client-certificate')
  const key = await pemOf(user, 'client-key')
  if (cert && !key) throw badKubeconfig(user.where, 'there is a client certificate, but no client-key')
  const { token, tokenFile, username, password } = user.value
  return {
    ...anonymous,
    tls: cert ? { ...tls, cert, key } : tls,
    token: token || undefined,
    tokenFile: tokenFile ? resolve(user.dir, tokenFile) : undefined,
    basic: username ? `${username}:${password ?? ''}` : undefined,
    plugin: cert || token || tokenFile || username ? undefined : pluginOf(user, cluster.value, tls),
    impersonation: impersonation(user),
  }
}

/** The first file that has the name gives the whole entry. */
function entryOf<T>(
  files: readonly KubeconfigFile[],
  kind: 'cluster' | 'context' | 'user',
  name: string,
  schema: z.ZodMiniType<T>,
): Entry<T> {
  for (const file of files) {
    const found = file[`${kind}s`]?.find((entry) => entry.name === name)
    const where = `${file.path}, ${kind} ${quoted(name)}`
    if (found) return { value: validate(schema, found[kind], where), where, dir: dirname(resolve(file.path)) }
  }
  const hint = kind === 'context' ? chooseAContext(files) : undefined
  throw badKubeconfig(files.map(({ path }) => path).join(', '), `there is no ${kind} ${quoted(name)}`, hint)
}

function chooseAContext(files: readonly KubeconfigFile[]): string | undefined {
  const names = new Set(files.flatMap(({ contexts }) => contexts ?? []).map(({ name }) => printable(name)))
  return names.size > 0 ? `Choose one with --context: ${listed([...names])}` : undefined
}

async function serverOf(cluster: Entry<Cluster>): Promise<Pick<Kubeconfig, 'server' | 'host' | 'tls'>> {
  const { value, where } = cluster
  const url = value.server.includes('://') ? value.server : `https://${value.server}`
  const server = /^https?:/i.test(url) && URL.canParse(url) ? new URL(url) : undefined
  const host = server && normalizeName(hostOf(server))
  if (!server || !host) throw badKubeconfig(where, 'server is not a URL such as https://192.0.2.10:6443')
  const ca = await pemOf(cluster, 'certificate-authority')
  const insecure = value['insecure-skip-tls-verify'] ?? false
  if (ca && insecure)
    throw badKubeconfig(where, 'both a certificate authority and insecure-skip-tls-verify are set', 'Keep one.')
  return { server, host, tls: { ca, insecure, servername: value['tls-server-name'] || undefined } }
}

/** As in client-go, proxy-url overrides NO_PROXY, and applies to loopback too. */
function routeOf({ value, where }: Entry<Cluster>, server: URL, env: NodeJS.ProcessEnv): Route {
  if (!value['proxy-url']) return routeFromEnvironment(server, env)
  const proxy = parseProxy(value['proxy-url'], `${printable(where)}: proxy-url`)
  return { proxy, source: "the kubeconfig's proxy-url", bypassHint: 'remove proxy-url from the kubeconfig' }
}

function pluginOf({ value, where, dir }: Entry<User>, cluster: Cluster, tls: TlsOptions): ExecPlugin | undefined {
  if (!value.exec) return undefined
  const exec = validate(execSchema, value.exec, `${where}, exec`)
  const info = {
    server: cluster.server,
    'tls-server-name': tls.servername,
    'insecure-skip-tls-verify': tls.insecure || undefined,
    'certificate-authority-data': tls.ca && Buffer.from(tls.ca).toString('base64'),
    'proxy-url': cluster['proxy-url'] || undefined,
    config: cluster.extensions?.find(({ name }) => name === 'client.authentication.k8s.io/exec')?.extension,
  }
  const command = exec.command.includes('/') ? resolve(dir, exec.command) : exec.command
  return { ...exec, command, cluster: exec.provideClusterInfo ? info : undefined }
}

/** The headers that ask to act as another user. */
function impersonation({ value, where }: Entry<User>): Record<string, string[]> {
  const headers: Record<string, string[]> = {
    'impersonate-user': value.as ? [value.as] : [],
    'impersonate-uid': value['as-uid'] ? [value['as-uid']] : [],
    'impersonate-group': value['as-groups'] ?? [],
  }
  for (const [key, values] of Object.entries(value['as-user-extra'] ?? {}))
    headers[`impersonate-extra-${encodeURIComponent(key)}`] = values
  const set = Object.entries(headers).filter(([, values]) => values.length > 0)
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
