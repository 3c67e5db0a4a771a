// A signer shows itself by its Lease. That of the isolated overlay is in another cluster.
import { readSecretPlaces } from '../../cluster/secret-record.js'
import { MINUTE, SECOND } from '../../duration.js'
import type { KubeClient } from '../../kube/client.js'
import { at, textAt } from '../../kube/json.js'
import { leasePath } from '../../kube/lease-lock.js'
import { atHome } from '../ca-secret.js'
import type { Run } from '../run.js'

const NAME = 'certlet-signer'
/** Its times are by the signer's clock. */
const CLOCK_SLACK_MS = MINUTE

export interface SignerLease {
  /** NAMESPACE/NAME */
  name: string
  live: boolean
  /** The fingerprint of the CA that it signs with. */
  ca: string | undefined
  approveOnly: boolean
}

function readLease(item: unknown): SignerLease {
  const renewed = Date.parse(textAt(item, 'spec', 'renewTime') ?? '')
  const ends = renewed + Number(at(item, 'spec', 'leaseDurationSeconds')) * SECOND + CLOCK_SLACK_MS
  const annotation = (key: string): string | undefined => textAt(item, 'metadata', 'annotations', `certlet.io/${key}`)
  return {
    name: `${textAt(item, 'metadata', 'namespace')}/${NAME}`,
    live: Boolean(textAt(item, 'spec', 'holderIdentity')) && ends > Date.now(),
    ca: annotation('ca'),
    approveOnly: annotation('approve-only') === 'true',
  }
}

export function leasesIn(client: KubeClient): Promise<SignerLease[]> {
  return client.list(`/apis/coordination.k8s.io/v1/leases?fieldSelector=metadata.name%3D${NAME}`, readLease)
}

/** Those beside a CA Secret that `pki push` put into another cluster. Undefined if one of them cannot be read. */
export async function leasesElsewhere(run: Run): Promise<SignerLease[] | undefined> {
  const places = readSecretPlaces(run.folder.dir).filter(({ infra }) => infra)
  const reads = places.map((place) => atHome(run, place, (client) => client.find(leasePath(place.namespace, NAME))))
  return Promise.all(reads).then(
    (found) => found.flatMap((lease) => (lease ? readLease(lease) : [])),
    () => undefined,
  )
}
