// Sends the proxy's credentials to a node, and compares them there. They never come back from it.
import type { RemoteNode } from '../../../core/node/remote-node.js'
import { Secret } from '../../../core/node/secret.js'
import { proxyText } from '../../../lib/net/proxy.js'
import compare from './compare.sh?raw'
import type { ProxyFacts } from './facts.js'
import { type DesiredProxy, ENV_FILE, LAYOUT, variablesOf } from './files.js'
import { proxyScript } from './script.js'

const COMPARE_CREDENTIALS = proxyScript('compare_credentials', compare)
const COMPARE_USER = proxyScript('compare_user', compare)
const PASSWORD = "the proxy's password"

const hasCredentials = ({ https, http }: DesiredProxy): boolean => Boolean(https?.credentials ?? http?.credentials)

export const secretIfNeeded = (desired: DesiredProxy, text: string): Secret | string =>
  hasCredentials(desired) ? new Secret(text, PASSWORD) : text

export function refuseExposedPassword(node: RemoteNode, desired: DesiredProxy): void {
  const hint = 'Reach the node over SSH or with --via qga, or let the proxy admit its address without a password.'
  if (hasCredentials(desired)) node.requirePrivateInput(PASSWORD, hint)
}

/** Returns a test of whether a unit's process, or the environment "file", has the desired credentials. */
export async function compareCredentials(
  node: RemoteNode,
  { units, files }: ProxyFacts,
  desired: DesiredProxy,
  credentials: 'unknown' | undefined,
): Promise<(holder: string) => boolean> {
  const unitOf = (name: string) => units.find(({ unit }) => unit === name)
  const hasLogin = (holder: string): boolean =>
    (holder === 'file' ? files.get(ENV_FILE)?.text : Object.values(unitOf(holder)?.running ?? {}).join())?.includes(
      '@',
    ) === true
  // Unknown credentials must at least be present, and be the same in the file and in each process.
  if (credentials === 'unknown') return (holder) => hasLogin(holder) && (unitOf(holder)?.matchesEnvFile ?? true)
  if (!hasCredentials(desired)) return (holder) => !hasLogin(holder)
  refuseExposedPassword(node, desired)
  const { httpsProxy, httpProxy } = variablesOf(desired)
  const reply = await node.run(COMPARE_CREDENTIALS, {
    ...LAYOUT,
    processes: units.flatMap(({ unit, pid }) => (pid ? `${unit}:${pid}` : [])).join(' '),
    desired_proxies: new Secret(`${httpsProxy} ${httpProxy}`, PASSWORD),
  })
  return (holder) => reply.has(holder)
}

/** Whether the node's environment file has this user, with any password, at the proxies for HTTPS and HTTP. */
export async function hasUser(node: RemoteNode, user: string, urls: readonly (string | undefined)[]): Promise<boolean> {
  const credentials = { user, password: '' }
  const users = urls.map((url) => (url ? proxyText({ url: new URL(url), credentials }) : '')).join(' ')
  return (await node.run(COMPARE_USER, { ...LAYOUT, desired_users: users })).has('same')
}
