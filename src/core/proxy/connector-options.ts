import { isSameProxy, parseProxyChoice } from '../../lib/transport/proxy.js'
import type { ConnectorOptions } from '../../lib/transport/transport.js'
import type { KubeOptions } from '../context/cluster-api.js'
import type { ClusterFolder } from '../folder/folder.js'

/** Adds the folder's sshProxy setting, and lets SSH use the credentials of `proxy set` at the nodes' own proxy. */
export function withFolderProxy(
  folder: ClusterFolder,
  options: ConnectorOptions & { kube?: KubeOptions },
): ConnectorOptions {
  const { sshProxy } = folder.settings
  return {
    ...options,
    sshProxy: options.sshProxy ?? (sshProxy ? parseProxyChoice(sshProxy, 'settings.sshProxy') : undefined),
    async storedCredentials(url) {
      const { httpsProxy, httpProxy } = folder.settings.proxy ?? {}
      if (![httpsProxy, httpProxy].some((own) => own && isSameProxy(new URL(own), url))) return undefined
      const { proxyCredentials } = await import('./credentials.js')
      return proxyCredentials(folder, { timeoutMs: options.timeoutMs, kube: options.kube })
    },
  }
}
