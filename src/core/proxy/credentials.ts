// Reads the proxy's credentials from their source: the folder's store, a variable, a file or a Secret.
import { asCertletError, codeOf, InputError } from '../../lib/errors.js'
import { type Secret, secretsPath, secretText } from '../../lib/kube/object.js'
import { type Credentials, parseProxy } from '../../lib/net/proxy.js'
import { decodeText, printable } from '../../lib/text.js'
import type { Prompter } from '../../lib/transport/prompt-clock.js'
import { isNamed, type KubeOptions, refuseOtherCluster } from '../context/cluster-api.js'
import { readClusterRecord } from '../folder/cluster-record.js'
import { type ClusterFolder, pathIn } from '../folder/folder.js'
import { refuseTracked } from '../folder/git-guard.js'
import type { CredentialsSource, ProxySettings } from '../folder/model.js'
import { readSmallFile } from '../folder/pem-file.js'
import { type IsInUse, refuseOtherOrigin, refuseOtherProxy } from './approval.js'
import { checkLogin, parseLogin, parseSourcedLogin, type SourcedLogin, withoutBlankLines } from './login.js'
import { hostsOf, isStored, loginFor, readLogins, STORED_LOGINS } from './store.js'

export const CREDENTIALS_VARIABLE = 'CERTLET_PROXY_CREDENTIALS'

export interface CredentialsOptions {
  kube?: KubeOptions | undefined
  /** Used only if the folder's store lacks the credentials, as in a fresh clone. */
  prompter?: Prompter | undefined
  timeoutMs: number
  /** Whether this run has verified that the kubeconfig is for this folder's cluster. A dry run does not record that. */
  isOwnCluster?: boolean
  isInUse?: IsInUse
}

/** Undefined if the settings name none. Throws if they cannot be read, or are not approved for this proxy. */
export async function proxyCredentials(
  folder: ClusterFolder,
  how: CredentialsOptions,
): Promise<Credentials | undefined> {
  const { dir, settings } = folder
  const { proxy } = settings
  if (!proxy?.credentials) return undefined
  const override = process.env[CREDENTIALS_VARIABLE]
  if (!override && isStored(dir, proxy.credentials)) return fromStore(dir, proxy, how.prompter)
  const login = override
    ? parseSourcedLogin(override, CREDENTIALS_VARIABLE)
    : await readSource(dir, proxy.credentials, how)
  await refuseOtherProxy(dir, proxy, override ? { env: CREDENTIALS_VARIABLE } : proxy.credentials, login, how.isInUse)
  return { user: login.user, password: login.password }
}

/** Reads a variable, a file or a Secret. */
export async function readSource(
  dir: string,
  source: CredentialsSource,
  how: CredentialsOptions,
): Promise<SourcedLogin> {
  if ('file' in source) return fromFile(pathIn(dir, source.file))
  if ('secret' in source) {
    const kube = how.kube ?? { timeoutMs: how.timeoutMs }
    if (how.isOwnCluster || isNamed(kube) || readClusterRecord(dir)) return fromSecret(dir, source.secret, kube)
    throw missing(
      `the Secret ${source.secret} was not read, as this folder is bound to no cluster yet`,
      'Give --kubeconfig',
    )
  }
  const value = process.env[source.env]
  if (value) return parseSourcedLogin(value, source.env)
  throw missing(`${source.env} is not set`, 'Export it as user:password')
}

function missing(cause: string, remedy: string): InputError {
  const hint = `${remedy.replace(/\.$/, '')}. Or set ${CREDENTIALS_VARIABLE} to http://USER:PASSWORD@HOST:PORT.`
  return new InputError('no-proxy-credentials', printable(`the proxy's credentials are missing: ${cause}`), hint)
}

async function fromStore(dir: string, proxy: ProxySettings, prompter: Prompter | undefined): Promise<Credentials> {
  const hosts = hostsOf(proxy)
  const logins = readLogins(dir)
  const login = loginFor(logins, hosts)
  if (login) {
    refuseOtherOrigin(dir, proxy)
    return checkLogin(login, STORED_LOGINS)
  }
  const cause = logins[0]
    ? `those in ${STORED_LOGINS} are for ${logins[0].hosts.join(' and ')}, not for ${hosts.join(' and ')}`
    : `${STORED_LOGINS} is kept out of git, and this folder lacks it`
  const error = missing(cause, 'Store them with "certlet proxy set --username USER"')
  const question = `Note: ${error.message}. ${error.hint}\nuser:password for ${hosts.join(' and ')}, for this run`
  const typed = await prompter?.secret(question)
  if (!typed) throw error
  return parseLogin(typed, 'the answer')
}

function fromFile(path: string): SourcedLogin {
  refuseTracked([{ path, what: "the proxy's password" }])
  let text: string
  try {
    text = decodeText(readSmallFile(path))
  } catch (error) {
    const cause = codeOf(error) === 'ENOENT' ? 'there is no such file' : asCertletError(error).message
    throw missing(`cannot read ${path}: ${cause}`, 'Put user:password into that file')
  }
  return parseSourcedLogin(text, printable(path))
}

async function fromSecret(dir: string, secretName: string, kube: KubeOptions): Promise<SourcedLogin> {
  const what = `the Secret ${secretName}`
  const secret = await findSecret(dir, secretName, kube).catch((error: unknown) => {
    if (codeOf(error) === 'other-cluster') throw error
    const { message, hint } = asCertletError(error)
    throw missing(`cannot read ${what}: ${message}`, hint)
  })
  const remedy = 'Make it with the keys username and password, as in a kubernetes.io/basic-auth Secret'
  if (!secret) throw missing(`${what} does not exist`, remedy)
  const value = (key: string): string => {
    if (!secret.data?.[key]) throw missing(`${what} has no ${key}`, remedy)
    return withoutBlankLines(secretText(secret, key))
  }
  const login = checkLogin({ user: value('username'), password: value('password') }, what)
  if (!secret.data?.proxy) return login
  const urls = value('proxy')
    .split(/[\s,]+/)
    .filter(Boolean)
  return { ...login, proxies: urls.map((text) => parseProxy(text, `the key proxy of ${what}`).url.origin) }
}

async function findSecret(dir: string, secretName: string, kube: KubeOptions): Promise<Secret | undefined> {
  const [{ loadKubeconfig }, { KubeClient }, { clusterUid }] = await Promise.all([
    import('../../lib/kube/kubeconfig.js'),
    import('../../lib/kube/client.js'),
    import('../../lib/kube/cluster.js'),
  ])
  const [namespace = '', name] = secretName.split('/')
  const pinned = readClusterRecord(dir)
  const client = new KubeClient(await loadKubeconfig(kube), kube.timeoutMs)
  try {
    if (pinned) refuseOtherCluster(pinned, await clusterUid(client, { timeoutMs: kube.timeoutMs }), client)
    return await client.find<Secret>(`${secretsPath(namespace)}/${name}`)
  } finally {
    client.close()
  }
}
