import type { Context } from '../../core/context/context.js'
import type { NodeSpec } from '../../core/folder/model.js'
import type { Credentials, ProxyServer } from '../../lib/net/proxy.js'
import type { ProxyConfig } from './config.js'
import { planNoProxy } from './no-proxy/no-proxy.js'
import type { DesiredProxy } from './node/diff.js'
import type { NodeNetwork } from './node/facts.js'

/** The folder's proxy settings, as each node should have them. */
export interface Wishes {
  /** The part of NO_PROXY that all nodes have. */
  shared: string[]
  warnings: string[]
  /** Undefined where no proxy is set. */
  of(spec: NodeSpec, own: NodeNetwork): DesiredProxy | undefined
}

// On a cloud, the kubelet's credential providers ask here over plain HTTP, and a proxy would answer for its own machine.
const LINK_LOCAL_SERVICE = '169.254.169.254'

export const NO_WISHES: Wishes = { shared: [], warnings: [], of: () => undefined }

export async function planWishes(
  context: Context,
  wanted: ProxyConfig | undefined,
  credentials: Credentials | undefined,
  remember: boolean,
): Promise<Wishes> {
  if (!wanted) return NO_WISHES
  const noProxy = await planNoProxy(context, [...wanted.noProxy, ...(wanted.http ? [LINK_LOCAL_SERVICE] : [])], {
    remember,
  })
  const proxy = (url: URL): ProxyServer => ({ url, credentials })
  const { https, http, ca } = wanted
  const common = { https: https && proxy(https), http: http && proxy(http), ca }
  const { shared, warnings } = noProxy
  return { shared, warnings, of: (spec, own) => ({ ...common, noProxy: noProxy.of(spec, own) }) }
}
