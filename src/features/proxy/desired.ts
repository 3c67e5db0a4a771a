// Works out which proxy each node should have: the folder's settings, the credentials and NO_PROXY.
import type { Context } from '../../core/context/context.js'
import { hasLogin } from '../../core/folder/managers.js'
import type { NodeSpec } from '../../core/folder/model.js'
import { type CredentialsOptions, proxyCredentials } from '../../core/proxy/credentials.js'
import type { Credentials } from '../../lib/net/proxy.js'
import type { ProxyConfig } from './config.js'
import { planNoProxy } from './no-proxy/no-proxy.js'
import { hasUser } from './node/credentials.js'
import type { NodeNetwork } from './node/facts.js'
import type { DesiredProxy } from './node/files.js'

export interface DesiredProxies {
  /** The part of NO_PROXY that all nodes have. */
  sharedNoProxy: string[]
  warnings: string[]
  /** Undefined if no proxy is set. */
  of(spec: NodeSpec, network: NodeNetwork): DesiredProxy | undefined
}

// On a cloud, the kubelet's credential providers ask here over plain HTTP, and a proxy would answer for its own machine.
const METADATA_SERVICE = '169.254.169.254'
const MAX_NODES_ASKED = 3

export const NO_PROXIES: DesiredProxies = { sharedNoProxy: [], warnings: [], of: () => undefined }

export async function planProxies(
  context: Pick<Context, 'folder' | 'cluster'>,
  config: ProxyConfig | undefined,
  credentials: Credentials | undefined,
  how: { remember: boolean },
): Promise<DesiredProxies> {
  if (!config) return NO_PROXIES
  const noProxy = await planNoProxy(context, [...config.noProxy, ...(config.httpProxy ? [METADATA_SERVICE] : [])], how)
  const [https, http] = [config.httpsProxy, config.httpProxy].map((url) =>
    url ? { url: new URL(url), credentials } : undefined,
  )
  return {
    sharedNoProxy: noProxy.shared,
    warnings: noProxy.warnings,
    of: (spec, network) => ({ https, http, ca: config.ca, noProxy: noProxy.of(spec, network) }),
  }
}

/** The credentials for a command that reaches nodes. In a fresh clone, the nodes show which proxy they are for. */
export function readCredentials(
  context: Context,
  how: Pick<CredentialsOptions, 'kube' | 'prompter'>,
): Promise<Credentials | undefined> {
  return proxyCredentials(context.folder, {
    ...how,
    timeoutMs: context.timeoutMs,
    isOwnCluster: context.cluster.api !== undefined,
    isInUse: ({ user }) => someNodeHasUser(context, user),
  })
}

/** The password is not sent, so it may be newer than the one on the nodes. */
async function someNodeHasUser({ folder, connections, progress }: Context, user: string): Promise<boolean> {
  const urls = [folder.settings.proxy?.httpsProxy, folder.settings.proxy?.httpProxy]
  const rank = ({ name }: NodeSpec): number => (folder.state.get(name).hasProxy ? 0 : 1)
  const likely = folder.nodes.filter(hasLogin).sort((a, b) => rank(a) - rank(b))
  for (const spec of likely.slice(0, MAX_NODES_ASKED)) {
    const found = await connections.use(spec, (node) => hasUser(node, user, urls)).catch(() => false)
    progress.finish(spec.name)
    if (found) return true
  }
  return false
}
