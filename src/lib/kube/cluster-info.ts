import { parseYamlValue } from '../bounded-yaml.js'
import type { KubeClient } from './client.js'
import { listAt, textAt } from './json.js'
import { type ConfigMap, configMapPath } from './object.js'

/** What kubeadm publishes for joining nodes: the API server's URL, and its CA in PEM. Other clusters have neither. */
export async function readClusterInfo(client: KubeClient): Promise<Record<'server' | 'ca', string | undefined>> {
  const published = await client.find<ConfigMap>(configMapPath('kube-public', 'cluster-info'))
  const [first] = listAt(parseYamlValue(published?.data?.kubeconfig ?? ''), 'clusters')
  const ca = textAt(first, 'cluster', 'certificate-authority-data')
  return { server: textAt(first, 'cluster', 'server'), ca: ca && Buffer.from(ca, 'base64').toString() }
}
