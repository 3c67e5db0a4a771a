// Whether the cluster has Nodes that a command over the whole folder does not reach.

import type { Context } from '../context/context.js'
import { unrecordedNodes } from '../managers/signer-nodes.js'
import type { Coverage } from './result.js'
import type { Selection } from './select.js'

export const COVERAGE_UNKNOWN: Coverage = { unknownNodes: undefined, unseenNodes: [], clusterError: undefined }

export const selectsAll = ({ names, role }: Selection): boolean => names.length === 0 && role === undefined

export const hasGaps = ({ unknownNodes = [], unseenNodes, clusterError }: Coverage): boolean =>
  unknownNodes.length + unseenNodes.length > 0 || clusterError !== undefined

/** For work that every node needs, whoever renews its certificate. */
export function unrecordedCoverage(context: Context, selection: Selection): Coverage {
  const unknownNodes =
    context.cluster.api && selectsAll(selection) ? unrecordedNodes(context).map(({ name }) => name) : undefined
  return { unknownNodes, unseenNodes: [], clusterError: undefined }
}
