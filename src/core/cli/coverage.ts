import { listed, printable } from '../../lib/text.js'
import type { Coverage } from '../rollout/result.js'

export function coverageJson({ unknownNodes = [], unseenNodes, clusterError }: Coverage): object {
  return { unknownNodes, unseenNodes, clusterError: clusterError?.message ?? null }
}

export function coverageLines({ unknownNodes = [], unseenNodes, clusterError }: Coverage): string[] {
  const lines = [
    unknownNodes.length > 0 &&
      `The cluster also has ${listed(unknownNodes, 20)}. To record them: certlet node import --from-cluster`,
    unseenNodes.length > 0 &&
      `Not checked: ${listed(unseenNodes, 20)}, which use a signer and are reachable only from the API server. ` +
        'Open their port to this machine, or add --kubelet-proxy.',
    clusterError &&
      `Not checked: whether the cluster has other Nodes, as its API could not be asked. ${clusterError.hint}`,
  ]
  return lines.filter((line) => typeof line === 'string').map(printable)
}
