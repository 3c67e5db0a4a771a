import { type ClusterFolder, pathIn } from '../../core/folder/folder.js'
import type { CredentialsSource } from '../../core/folder/model.js'
import { toPem } from '../../lib/x509/certificate.js'
import { readProxyCa } from './settings/read-ca.js'

/** The URLs have no credentials. A scheme with no URL goes direct. */
export interface ProxyConfig {
  https?: URL
  http?: URL
  noProxy: string[]
  /** PEM. */
  ca?: string
  source?: CredentialsSource
}

/** What the folder wants of the nodes; undefined if it names no proxy. */
export function readProxyConfig(folder: ClusterFolder): ProxyConfig | undefined {
  if (!folder.settings.proxy) return undefined
  const { httpsProxy, httpProxy, noProxy, caFile, credentials } = folder.settings.proxy
  const ifMissing = 'Restore it from git, or run: certlet proxy set --ca-file FILE'
  return {
    ...(httpsProxy && { https: new URL(httpsProxy) }),
    ...(httpProxy && { http: new URL(httpProxy) }),
    noProxy,
    ...(caFile && { ca: toPem(readProxyCa(pathIn(folder.dir, caFile), ifMissing)) }),
    ...(credentials && { source: credentials }),
  }
}
