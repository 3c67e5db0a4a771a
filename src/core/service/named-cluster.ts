import { InputError } from '../../lib/errors.js'
import { isNamed } from '../context/cluster-api.js'
import { readClusterRecord } from '../folder/cluster-record.js'

/** A service grants names in its cluster, so that must not be whichever one the shell happens to point at. */
export function refuseGuessedCluster(dir: string, choice: Parameters<typeof isNamed>[0]): void {
  if (isNamed(choice) || readClusterRecord(dir)) return
  throw new InputError(
    'cluster-not-pinned',
    "this folder is pinned to no cluster, so the shell's kubeconfig may be another's",
    'Name the cluster with --kubeconfig or --context, or pin it first: certlet node import --from-cluster',
  )
}
