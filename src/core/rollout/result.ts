import type { CertletError } from '../../lib/errors.js'
import type { Certificate } from '../../lib/x509/certificate.js'
import type { Applied } from '../node/apply-change.js'
import type { Route, ServedCertificate } from '../node/probe.js'
import type { LeftOut } from '../node/san-policy.js'
import type { Estimate } from './time-left.js'
import type { StopReason } from './window.js'

/** `rolled-back` is a rollback that was asked for, and `undone` a change that failed. JSON calls both `rolled-back`. */
export type Outcome =
  'rotated' | 'renewed' | 'installed' | 'changed' | 'skipped' | 'rolled-back' | 'undone' | 'failed' | 'not-started'

/** What is reported of a certificate. Whole certificates would take too much memory for thousands of nodes. */
export type CertificateSummary = Pick<Certificate, 'serial' | 'notAfter' | 'sans'>

export interface NodeResult {
  name: string
  outcome: Outcome
  detail?: string | undefined
  /** Makes the exit status 1, whatever the outcome. */
  error?: CertletError | undefined
  warnings?: string[]
  certificate?: CertificateSummary | undefined
  /** For a change of several certificates. */
  certificates?: { name: string; notAfter: Date }[]
  /** How the handshake that proved it was made. */
  proof?: Route | undefined
  /** The kubelet loaded the pair by itself, so it was not restarted. */
  reloaded?: boolean | undefined
  /** In a dry run, what would be done. */
  plan?: string[]
  leftOut?: readonly LeftOut[]
  /** The units or static pods that the change restarted. */
  restarted?: string[]
  /** The outcome of the proxy's change, where the command also changed the certificate. */
  proxy?: { outcome: Outcome; restarted: string[]; detail?: string | undefined }
}

export interface RunReport {
  nodes: NodeResult[]
  stopped: StopReason | undefined
  /** Whether the run is in the journal. */
  resumable: boolean
  /** Set for a run that should reach every kubelet of the cluster. */
  coverage?: Coverage | undefined
  /** In a dry run, how long the run would take if each node that changes has to restart. */
  estimate?: Estimate | undefined
}

/** Shows what a run is doing. */
export interface Progress {
  begin(total: number): void
  step(name: string, doing: string): void
  /** Without a result for a node that the command reports in its own way. */
  finish(name: string, result?: NodeResult): void
  /** How much longer a rollout that waits after each restart will take. */
  timeLeft?(milliseconds: number): void
  /** Names the next part of a run that goes over the nodes several times. */
  heading?(text: string): void
  warn(text: string): void
  /** For an error that belongs to no node. The command goes on, and exits 1. */
  fail(error: CertletError): void
}

/** Shows the results of nodes that went through no rollout. */
export function reportOf(progress: Progress, nodes: NodeResult[]): RunReport {
  for (const result of nodes) progress.finish(result.name, result)
  return { nodes, stopped: undefined, resumable: false }
}

/** For a command that makes several rollouts. */
export function joinReports(...reports: RunReport[]): RunReport {
  const total = (end: 0 | 1): number => reports.reduce((sum, { estimate }) => sum + (estimate?.[end] ?? 0), 0)
  return {
    ...(total(1) > 0 && { estimate: [total(0), total(1)] }),
    nodes: reports.flatMap(({ nodes }) => nodes),
    stopped: reports.find(({ stopped }) => stopped)?.stopped,
    resumable: reports.some(({ resumable }) => resumable),
  }
}

export function summarise({ serial, notAfter, sans }: Certificate): CertificateSummary {
  return { serial, notAfter, sans }
}

/** `proven` is the outcome to report if the change was. */
export function resultOf(name: string, applied: Applied<ServedCertificate>, proven: Outcome): NodeResult {
  if (applied.state === 'staged') return { name, outcome: 'installed' }
  if (applied.state !== 'proven') {
    return { name, outcome: applied.state === 'undone' ? 'undone' : 'failed', error: applied.error }
  }
  const { route, chain } = applied.proof
  return { name, outcome: proven, proof: route, certificate: summarise(chain[0]), reloaded: applied.restartedNothing }
}

export interface Coverage {
  /** The cluster's Linux Nodes that the folder lacks and no signer serves. Undefined unless the cluster was asked. */
  unknownNodes: string[] | undefined
  /** Nodes that the folder lacks, that ask a signer, and that only the API server reaches. */
  unseenNodes: string[]
  /** Why the cluster could not be asked, though there is a kubeconfig for it. */
  clusterError: CertletError | undefined
}
