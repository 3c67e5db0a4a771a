// Works out which proxy each node should have: the folder's settings, the CA, the credentials and NO_PROXY.
import type { Context } from '../../core/context/context.js'
import type { ClusterFolder } from '../../core/folder/folder.js'
import { hasLogin, manageByCertletCommand, whyNoLogin } from '../../core/folder/managers.js'
import type { NodeSpec, ProxySettings } from '../../core/folder/model.js'
import { type CredentialsOptions, proxyCredentials } from '../../core/proxy/credentials.js'
import { shortDigest } from '../../lib/digest.js'
import { CertletError } from '../../lib/errors.js'
import type { Credentials } from '../../lib/net/proxy.js'
import { type NoProxyPlan, planNoProxy } from './no-proxy/no-proxy.js'
import { hasUser } from './node/diff.js'
import type { ProxyFacts } from './node/facts.js'
import type { DesiredProxy } from './node/files.js'
import { readFolderCa } from './settings/ca.js'

export interface FleetProxy {
  settings: ProxySettings
  noProxy: NoProxyPlan
  /** Identifies the settings. It leaves out the password, and the NO_PROXY entries that certlet works out. */
  digest: string
  of(spec: NodeSpec, facts: ProxyFacts): DesiredProxy
}

// On a cloud, the kubelet's credential providers ask here over plain HTTP, and a proxy would answer for its own machine.
const METADATA_SERVICE = '169.254.169.254'
const MAX_NODES_ASKED = 3

/** Undefined if no proxy is set. */
export async function planFleetProxy(
  context: Pick<Context, 'folder' | 'cluster'>,
  credentials: Credentials | undefined,
  how: { remember: boolean },
): Promise<FleetProxy | undefined> {
  const settings = context.folder.settings.proxy
  if (!settings) return undefined
  const { httpsProxy, httpProxy } = settings
  const ca = readFolderCa(context.folder)
  const noProxy = await planNoProxy(context, [...settings.noProxy, ...(httpProxy ? [METADATA_SERVICE] : [])], how)
  return {
    settings,
    noProxy,
    digest: shortDigest([httpsProxy, httpProxy, settings.noProxy.toSorted(), ca]),
    of: (spec, facts) => ({ ...settings, ca, credentials, noProxy: noProxy.of(spec, facts) }),
  }
}

/** The credentials for a command that reaches nodes. In a fresh clone, the nodes show which proxy they are for. */
export function readCredentials(context: Context, how: Pick<CredentialsOptions, 'kube' | 'prompter'>) {
  return proxyCredentials(context.folder, {
    ...how,
    timeoutMs: context.timeoutMs,
    isOwnCluster: context.cluster.api !== undefined,
    isInUse: (proxy, user) => someNodeHasUser(context, proxy, user),
  })
}

/** The password is not sent, so it may be newer than the one on the nodes. */
async function someNodeHasUser({ folder, connections, progress }: Context, proxy: ProxySettings, user: string) {
  const rank = ({ name }: NodeSpec): number => (folder.state.get(name).hasProxy ? 0 : 1)
  const likely = folder.nodes.filter(hasLogin).sort((a, b) => rank(a) - rank(b))
  for (const spec of likely.slice(0, MAX_NODES_ASKED)) {
    const found = await connections.use(spec, (node) => hasUser(node, proxy, user)).catch(() => false)
    progress.finish(spec.name)
    if (found) return true
  }
  return false
}

/** The error for a node that certlet cannot log in to. Undefined if no proxy is set and the node never had one. */
export function enrolledNodeError({ settings, state }: ClusterFolder, spec: NodeSpec): CertletError | undefined {
  if (!settings.proxy && !state.get(spec.name).hasProxy) return undefined
  const hint =
    'Set its proxy where the machine is built, and leave it out here by naming the other nodes. ' +
    `Or have certlet log in to it: ${manageByCertletCommand('NAME')}`
  return new CertletError('not-managed', `its proxy can be neither set nor checked: ${whyNoLogin(spec)}`, hint)
}
