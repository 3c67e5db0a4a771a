import { listAt, textAt } from '../../../lib/kube/json.js'
import { type AddressTypes, addressTypesOf, flagValues } from '../endpoints.js'
import { CA_FLAG } from '../objects/cluster-configuration.js'

export const MIRROR_PODS = '/api/v1/namespaces/kube-system/pods?labelSelector=component%3Dkube-apiserver'

export function readApiServer(
  pod: unknown,
): (KubeletClient & { node: string; caFile: string | undefined }) | undefined {
  const container = listAt(pod, 'spec', 'containers').find((each) => textAt(each, 'name') === 'kube-apiserver')
  const node = textAt(pod, 'spec', 'nodeName')
  if (!container || !node) return undefined
  const caFile = flagValues(container, CA_FLAG).at(-1)
  const clusterCaOnly = !!caFile && caFile === flagValues(container, 'client-ca-file').at(-1)
  return { name: `kube-apiserver-${node}`, node, caFile, clusterCaOnly, addressTypes: addressTypesOf(container) }
}

/** A program that dials kubelets. */
export interface KubeletClient {
  name: string
  addressTypes: AddressTypes
  /** It verifies them, but by the cluster's own CA. */
  clusterCaOnly: boolean
}
