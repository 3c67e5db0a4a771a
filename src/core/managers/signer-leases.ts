// A running signer holds a Lease. With the isolated overlay, that Lease is in another cluster.

import { MINUTE, SECOND } from '../../lib/duration.js'
import { codeOf, InputError } from '../../lib/errors.js'
import type { KubeClient } from '../../lib/kube/client.js'
import { at, textAt } from '../../lib/kube/json.js'
import { leasePath } from '../../lib/kube/object.js'
import type { Context } from '../context/context.js'
import { type CaSecretLocation, readCaSecretLocations } from '../folder/ca-secret-locations.js'
import { usesSigner } from '../folder/managers.js'

const NAME = 'certlet-signer'
/** A Lease's times come from the signer's clock. */
const CLOCK_SLACK_MS = MINUTE

export interface SignerLease {
  /** NAMESPACE/NAME */
  name: string
  live: boolean
  /** The fingerprint of the CA that it signs with. */
  ca: string | undefined
  approveOnly: boolean
}

/** Whether a Lease has a holder that still renews it. */
export function isLive(lease: unknown): boolean {
  const renewed = Date.parse(textAt(lease, 'spec', 'renewTime') ?? '')
  const ends = renewed + Number(at(lease, 'spec', 'leaseDurationSeconds')) * SECOND + CLOCK_SLACK_MS
  return Boolean(textAt(lease, 'spec', 'holderIdentity')) && ends > Date.now()
}

function readLease(item: unknown): SignerLease {
  const annotation = (key: string): string | undefined => textAt(item, 'metadata', 'annotations', `certlet.io/${key}`)
  return {
    name: `${textAt(item, 'metadata', 'namespace')}/${NAME}`,
    live: isLive(item),
    ca: annotation('ca'),
    approveOnly: annotation('approve-only') === 'true',
  }
}

export function leasesIn(client: KubeClient): Promise<SignerLease[]> {
  return client.list(`/apis/coordination.k8s.io/v1/leases?fieldSelector=metadata.name%3D${NAME}`, readLease)
}

/** The Leases beside each CA Secret that `pki push` put into another cluster. */
async function readElsewhere(context: Context): Promise<SignerLease[]> {
  const places = readCaSecretLocations(context.folder.dir).filter(({ infra }) => infra)
  const reads = places.map((place) =>
    withSecretCluster(context, place, (client) => client.find(leasePath(place.namespace, NAME))),
  )
  return (await Promise.all(reads)).flatMap((lease) => (lease ? readLease(lease) : []))
}

/** Undefined if one of them cannot be read. */
export const leasesElsewhere = (context: Context): Promise<SignerLease[] | undefined> =>
  readElsewhere(context).catch(() => undefined)

/** Throws if one cannot be read. A login needs no right to Leases where the folder knows of no signer. */
export async function allLeases(context: Context): Promise<SignerLease[]> {
  const ignoreIfNoSigner = (error: unknown): SignerLease[] => {
    if (codeOf(error) === 'api-forbidden' && !knowsOfSigner(context)) return []
    throw error
  }
  const here = context.cluster.api ? await leasesIn(context.cluster.api.client).catch(ignoreIfNoSigner) : []
  return [...here, ...(await readElsewhere(context))]
}

export function knowsOfSigner({ folder, cas }: Context): boolean {
  return folder.nodes.some(usesSigner) || cas.clusterCas.length > 0 || readCaSecretLocations(folder.dir).length > 0
}

/** Runs `work` with a client of the cluster that holds the CA Secret. */
export async function withSecretCluster<T>(
  context: Context,
  location: CaSecretLocation,
  work: (client: KubeClient) => Promise<T>,
): Promise<T> {
  if (!location.infra) {
    if (context.cluster.api) return work(context.cluster.api.client)
    throw new InputError('no-kubeconfig', 'Kubernetes could not be asked', 'Name a kubeconfig with --kubeconfig.')
  }
  const { infra, timeoutMs } = context
  if (!infra?.kubeconfig) {
    const hint = 'Name its kubeconfig with --infra-kubeconfig.'
    throw new InputError('no-kubeconfig', 'the infrastructure cluster could not be asked', hint)
  }
  const [{ loadKubeconfig }, { KubeClient }] = await Promise.all([
    import('../../lib/kube/kubeconfig.js'),
    import('../../lib/kube/client.js'),
  ])
  const client = new KubeClient(await loadKubeconfig(infra), timeoutMs)
  return work(client).finally(() => client.close())
}
