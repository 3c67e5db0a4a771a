import { leasesIn } from '../../../core/managers/signer-leases.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import { commandLineOf } from '../../../lib/kube/container.js'
import { listAt } from '../../../lib/kube/json.js'
import type { KubeObject } from '../../../lib/kube/object.js'
import { isFromSetup } from './kinds.js'
import { nameOf, SIGNER_NAMESPACE } from './names.js'

const NAME = nameOf('signer')
/** What `certlet manifests --tenant-rbac` makes. */
const ISOLATED_BINDING = `${NAME}-isolated`

export interface OtherSigner {
  /** Such as "the Deployment certlet-system/certlet-signer". */
  description: string
  /** Of its Lease and its CA Secret. Undefined if they are in another cluster. */
  namespace: string | undefined
}

/** With the isolated overlay, a signer here serves another cluster. */
const servesThisCluster = (deployment: KubeObject): boolean =>
  listAt(deployment, 'spec', 'template', 'spec', 'containers').flatMap(commandLineOf).includes('--in-cluster')

/** A signer of this cluster's kubelets that `setup` did not deploy. */
export async function findOtherSigner(client: KubeClient): Promise<OtherSigner | undefined> {
  const path = `/apis/apps/v1/deployments?fieldSelector=metadata.name%3D${NAME}`
  const deployments = await client.list(path, (item) => item as KubeObject)
  const namespace = deployments.find((each) => !isFromSetup(each) && servesThisCluster(each))?.metadata.namespace
  if (namespace) return { description: `the Deployment ${namespace}/${NAME}`, namespace }

  // The account outlasts the pods of an uninstall, which may still hold the Lease.
  const account = await client.find(`/api/v1/namespaces/${SIGNER_NAMESPACE}/serviceaccounts/${NAME}`)
  const known = [...deployments, ...(account && isFromSetup(account) ? [account] : [])]
  const isKnown = (lease: string): boolean => known.some(({ metadata }) => lease === `${metadata.namespace}/${NAME}`)
  const lease = (await leasesIn(client)).find(({ name, live }) => live && !isKnown(name))
  if (lease) return { description: `the holder of the Lease ${lease.name}`, namespace: lease.name.split('/')[0] }

  const isolated = await client.find(`/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/${ISOLATED_BINDING}`)
  return isolated && { description: `the user of the ClusterRoleBinding ${ISOLATED_BINDING}`, namespace: undefined }
}
