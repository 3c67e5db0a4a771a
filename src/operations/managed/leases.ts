// A signer shows itself by its Lease. That of the isolated overlay is in another cluster.
import { readSecretPlaces } from '../../cluster/secret-record.js'
import { MINUTE, SECOND } from '../../duration.js'
import { codeOf } from '../../errors.js'
import type { KubeClient } from '../../kube/client.js'
import { at, textAt } from '../../kube/json.js'
import { leasePath } from '../../kube/lease-lock.js'
import { atHome } from '../ca-secret.js'
import type { Run } from '../run.js'
import { knowsOfSigner } from './signed.js'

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

/** Those beside a CA Secret that `pki push` put into another cluster. */
async function readElsewhere(run: Run): Promise<SignerLease[]> {
  const places = readSecretPlaces(run.folder.dir).filter(({ infra }) => infra)
  const reads = places.map((place) => atHome(run, place, (client) => client.find(leasePath(place.namespace, NAME))))
  return (await Promise.all(reads)).flatMap((lease) => (lease ? readLease(lease) : []))
}

/** Undefined if one of them cannot be read. */
export const leasesElsewhere = (run: Run): Promise<SignerLease[] | undefined> =>
  readElsewhere(run).catch(() => undefined)

/** Throws if one cannot be read. A login needs no right to Leases where the folder knows of no signer. */
export async function allLeases(run: Run): Promise<SignerLease[]> {
  const unlessNeedless = (error: unknown): SignerLease[] => {
    if (codeOf(error) === 'api-forbidden' && !knowsOfSigner(run)) return []
    throw error
  }
  const here = run.cluster ? await leasesIn(run.cluster.client).catch(unlessNeedless) : []
  return [...here, ...(await readElsewhere(run))]
}
