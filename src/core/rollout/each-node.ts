import pMap from 'p-map'
import { CONCURRENCY } from '../context/node-connections.js'
import type { Progress } from './result.js'

/** Reads many nodes side by side, and shows the progress. For changes there is `rollOut`. */
export function mapNodes<Node extends { name: string }, Result>(
  progress: Progress,
  nodes: readonly Node[],
  read: (node: Node) => Promise<Result>,
): Promise<Result[]> {
  progress.begin(nodes.length)
  return pMap(nodes, (node) => read(node).finally(() => progress.finish(node.name)), { concurrency: CONCURRENCY })
}
