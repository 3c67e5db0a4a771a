import type { ClusterApi } from '../../core/context/cluster-api.js'
import type { Context } from '../../core/context/context.js'
import type { NodeSpec } from '../../core/folder/model.js'
import { InputError } from '../../lib/errors.js'
import { textAt } from '../../lib/kube/json.js'
import { isSilent } from '../../lib/kube/nodes.js'
import { listed, matchesGlob, quoted, shellWord } from '../../lib/text.js'

export interface UnverifiableNode {
  name: string
  why: string
}

interface SortedNodes {
  members: NodeSpec[]
  skipped: string[]
  unverifiable: UnverifiableNode[]
}

/** Sorts the cluster's Nodes into those with an entry, those that `patterns` leave out, and those that can have none. */
export function sortNodes(
  { folder, cluster }: Pick<Context, 'folder' | 'cluster'>,
  api: ClusterApi,
  patterns: readonly string[],
): SortedNodes {
  const skipped = expand(patterns, [...api.nodes.keys(), ...api.misnamed])
  const isSkipped = new Set(skipped)
  const entries = new Map(folder.nodes.map((spec) => [cluster.node(spec.name)?.name, spec]))
  const members: NodeSpec[] = []
  const unverifiable = api.misnamed.map((name) => ({ name, why: 'no certificate can hold its name' }))
  for (const { name, windows, controlPlane } of api.nodes.values()) {
    const spec = entries.get(name)
    if (isSkipped.has(name) && controlPlane) {
      const hint = 'Its API server must verify too. Bring it back, or take it out of the cluster first.'
      throw new InputError('bad-flag', `--skip-node names the control plane ${name}`, hint)
    }
    if (windows || !spec) unverifiable.push({ name, why: windows ? 'it runs Windows' : 'it has no InternalIP yet' })
    else if (!isSkipped.has(name)) members.push(spec)
  }
  return { members, skipped, unverifiable: unverifiable.filter(({ name }) => !isSkipped.has(name)) }
}

function expand(patterns: readonly string[], names: readonly string[]): string[] {
  const matches = patterns.flatMap((pattern) => {
    const found = names.filter((name) => matchesGlob(name, pattern.toLowerCase()))
    if (found.length > 0) return found
    throw new InputError('unknown-node', `--skip-node ${quoted(pattern)} matches no Node`, 'See kubectl get nodes.')
  })
  return [...new Set(matches)]
}

export const describeUnverifiable = (nodes: readonly UnverifiableNode[]): string =>
  listed(nodes.map(({ name, why }) => `${name} (${why})`))

/** Turning verification on takes logs, exec and metrics from such a Node, so the operator must name it. */
export function refuseUnverifiable(nodes: readonly UnverifiableNode[]): void {
  const [first] = nodes
  if (!first) return
  throw new InputError(
    'nodes-not-ready',
    `nothing was changed, as verification would fail for ${describeUnverifiable(nodes)}`,
    `To go on without logs, exec and metrics there, give each a flag or use a pattern: --skip-node ${shellWord(first.name)}`,
  )
}

/** A kubelet that does not reach the API server can request no certificate. A Node that only lacks a network plugin can. */
export async function refuseSilentNodes({ client }: ClusterApi, names: readonly string[]): Promise<void> {
  if (names.length === 0) return
  const wanted = new Set(names)
  const silent = await client.list('/api/v1/nodes', (node) => {
    const name = textAt(node, 'metadata', 'name') ?? ''
    return wanted.has(name) && isSilent(node) ? name : undefined
  })
  if (silent.length === 0) return
  throw new InputError(
    'nodes-not-ready',
    `nothing was changed, as the kubelet does not report on ${listed(silent)}`,
    'Bring each back, or delete its Node. To leave out a worker: --skip-node NAME',
  )
}
