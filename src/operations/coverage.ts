// Whether the cluster has Nodes that a command over the whole folder does not reach.
import type { CertletError } from '../errors.js'
import { inParallel } from '../rollout/limits.js'
import { strangers, unrecordedNodes } from './managed/signed.js'
import { LANES, type Run } from './run.js'
import type { Selection } from './select.js'
import type { Finding } from './status.js'

export interface Coverage {
  /** The cluster's Linux Nodes that the folder lacks and no signer serves. Undefined unless the cluster was asked. */
  unknownNodes: string[] | undefined
  /** Nodes that the folder lacks, that ask a signer, and that only the API server reaches. */
  unseenNodes: string[]
  /** Why the cluster could not be asked, though there is a kubeconfig for it. */
  clusterError: CertletError | undefined
}

export interface Unrecorded extends Coverage {
  /** Those that a signer serves. */
  signed: (Finding & { name: string })[]
}

export const NOT_ASKED: Unrecorded = { unknownNodes: undefined, unseenNodes: [], clusterError: undefined, signed: [] }

export const isWhole = ({ names, role }: Selection): boolean => names.length === 0 && role === undefined

export const hasGaps = ({ unknownNodes = [], unseenNodes, clusterError }: Coverage): boolean =>
  unknownNodes.length + unseenNodes.length > 0 || clusterError !== undefined

/** For work that every node needs, whoever renews its certificate. */
export function lackingNodes(run: Run, selection: Selection): Coverage {
  const unknownNodes = run.cluster && isWhole(selection) ? unrecordedNodes(run).map(({ name }) => name) : undefined
  return { unknownNodes, unseenNodes: [], clusterError: undefined }
}

export async function examineUnrecorded(run: Run): Promise<Unrecorded> {
  if (!run.cluster) return { ...NOT_ASKED, clusterError: run.clusterError }
  const unknown = new Set(unrecordedNodes(run).map(({ name }) => name))
  const found: Unrecorded = { ...NOT_ASKED, unseenNodes: [], signed: [] }
  for (const { name, finding } of await examineStrangers(run)) {
    if (finding === 'unknown') continue
    unknown.delete(name)
    if (finding === 'unseen') found.unseenNodes.push(name)
    else found.signed.push({ name, ...finding })
  }
  // No certificate can hold their names, so clients that verify will never accept them.
  return { ...found, unknownNodes: [...unknown, ...run.cluster.misnamed] }
}

async function examineStrangers(run: Run): Promise<{ name: string; finding: Finding | 'unseen' | 'unknown' }[]> {
  const specs = await strangers(run)
  if (specs.length === 0) return []
  const { SignedStatus } = await import('./managed/signed-status.js')
  const status = new SignedStatus(run)
  const { progress } = run.options
  progress.begin(specs.length)
  return inParallel(specs, LANES, async (spec) => {
    const finding = await status.examineStranger(spec).finally(() => progress.finish(spec.name))
    return { name: spec.name, finding }
  })
}
