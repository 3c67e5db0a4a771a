import type { ConnectorOptions } from '../../lib/transport/connector.js'
import { isSameProxy, type ProxyChoice, parseProxyChoice } from '../../lib/transport/proxy/choice.js'
import type { ClusterFolder } from '../folder/folder.js'
import type { KubeOptions } from './cluster-api.js'

type Options = ConnectorOptions & { secretsFrom?: KubeOptions | undefined }

/** Adds what the folder knows of proxies: the setting sshProxy, and the credentials of `proxy set`. */
export function withFolderProxy(folder: ClusterFolder, options: Options): ConnectorOptions {
  const { secretsFrom: kube, timeoutMs } = options
  return {
    ...options,
    sshProxy: options.sshProxy ?? settingOf(folder),
    async storedCredentials(url) {
      const wanted = (await import('./proxy-wanted.js')).wantedProxy(folder)
      if (![wanted?.https, wanted?.http].some((own) => own && isSameProxy(own, url))) return undefined
      const { proxyCredentials } = await import('./proxy-credentials.js')
      return proxyCredentials(folder, { timeoutMs, ...(kube && { kube }) })
    },
  }
}

function settingOf({ settings: { sshProxy } }: ClusterFolder): ProxyChoice | undefined {
  return sshProxy === undefined ? undefined : parseProxyChoice(sshProxy, 'settings.sshProxy')
}
