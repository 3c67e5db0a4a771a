// The cluster's own CA. It signs kubelets' certificates where a signer only approves their requests.
import type { KubeClient } from '../../lib/kube/client.js'
import { ignoreForbiddenOrMissing } from '../../lib/kube/failures.js'
import { type ConfigMap, configMapPath, KUBE_SYSTEM } from '../../lib/kube/object.js'
import { type Certificate, parseCertificates } from '../../lib/x509/certificate.js'

export const WITH_CLUSTER_CA = 'certlet trust apply --with-cluster-ca'

export async function readCas(client: KubeClient, name: string, key: string): Promise<Certificate[]> {
  const found = await client.find<ConfigMap>(configMapPath(KUBE_SYSTEM, name))
  return parseCertificates(found?.data?.[key] ?? '')
}

/** As the cluster publishes it to its pods. */
export const publishedClusterCas = (client: KubeClient): Promise<Certificate[]> =>
  readCas(client, 'kube-root-ca.crt', 'ca.crt')

/** Only for recognising the CA, never for trusting it: behind a proxy such as Rancher's, the kubeconfig has the proxy's CA. */
export async function readClusterCas(client: KubeClient): Promise<Certificate[]> {
  const published = await publishedClusterCas(client).catch(ignoreForbiddenOrMissing)
  return published?.length ? published : parseCertificates(client.config.tls.ca ?? '')
}
