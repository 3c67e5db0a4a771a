// kube-public/cluster-info, from which kubeadm join takes the CA.
import { parseYamlDocument } from '../../../lib/bounded-yaml.js'
import { CertletError } from '../../../lib/errors.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import { CLUSTER_INFO } from '../../../lib/kube/cluster.js'
import { KUBEADM_STYLE } from '../../../lib/kube/cluster-configuration.js'
import { embedded } from '../../../lib/kube/kubeconfig-text.js'
import type { ConfigMap } from '../../../lib/kube/object.js'
import { type Polling, pollUntil } from '../../../lib/poll.js'
import { type Certificate, parseCertificatesOrNone, toPem } from '../../../lib/x509/certificate.js'
import { bundleFor, type CaTarget } from '../../cluster-certs/index.js'
import { listBootstrapTokens } from './bootstrap-tokens.js'
import { isOutdated, otherCaNotices } from './bundle.js'
import { CHECK_CONTROLLER_MANAGER } from './root-ca.js'

const NAME = 'kube-public/cluster-info'
/** kubeadm refuses a cluster-info with more than one cluster. */
const CA_DATA = ['clusters', 0, 'cluster', 'certificate-authority-data']

const isSignature = (key: string): boolean => key.startsWith('jws-kubeconfig-')
const isSigned = (map: ConfigMap | undefined): boolean => Object.keys(map?.data ?? {}).some(isSignature)

/** Returns notices. */
export async function publishClusterInfo(api: KubeClient, target: CaTarget, polling: Polling): Promise<string[]> {
  let present: Certificate[] = []
  let lostSignatures = false
  await api.edit<ConfigMap>(CLUSTER_INFO, (map) => {
    if (!map?.data?.kubeconfig) return map
    const document = parseYamlDocument(map.data.kubeconfig)
    present = document.errors.length > 0 ? [] : decodeCas(document.getIn(CA_DATA))
    if (present.length === 0) throw unreadable()
    if (!isOutdated(target, present)) return map
    document.setIn(CA_DATA, embedded(toPem(bundleFor(target, present))))
    // kubeadm join waits for a missing signature, and fails at once on an outdated one.
    const unsigned = Object.entries(map.data).filter(([key]) => !isSignature(key))
    lostSignatures = isSigned(map)
    return { ...map, data: { ...Object.fromEntries(unsigned), kubeconfig: document.toString(KUBEADM_STYLE) } }
  })
  if (lostSignatures) await awaitSignatures(api, polling)
  return otherCaNotices(NAME, target, present)
}

const decodeCas = (data: unknown): Certificate[] =>
  typeof data === 'string' ? parseCertificatesOrNone(Buffer.from(data, 'base64').toString()) : []

function unreadable(): CertletError {
  return new CertletError(
    'bad-cluster-info',
    `${NAME} has no readable certificate-authority-data`,
    'Have kubeadm write it anew, on a control plane: kubeadm init phase bootstrap-token. Then run this again.',
  )
}

/** The controller manager signs with all tokens in one write. */
async function awaitSignatures(api: KubeClient, polling: Polling): Promise<void> {
  const isDone = async (): Promise<boolean> =>
    isSigned(await api.find<ConfigMap>(CLUSTER_INFO)) ||
    !(await listBootstrapTokens(api)).some(({ signsClusterInfo }) => signsClusterInfo)
  if (await pollUntil(isDone, Boolean, polling)) return
  const cause = `${NAME} has the CA but has not been signed again, so kubeadm join would wait`
  throw new CertletError('not-published', cause, CHECK_CONTROLLER_MANAGER)
}
