import type { Manager } from '../../../core/folder/model.js'
import type { Health } from '../../../core/node/health.js'
import type { CertificateSummary, Coverage } from '../../../core/rollout/result.js'
import type { CertletError } from '../../../lib/errors.js'

export interface NodeStatus extends Health {
  name: string
  managedBy: Manager
  /** False for a Node that the folder lacks and a signer serves. */
  recorded: boolean
  /** What the kubelet serves. */
  certificate?: CertificateSummary
  error?: CertletError
  /** Set if the usual hint of its CertificateManager would not help. */
  remedy?: string | undefined
  /** Stale because of --no-restart. */
  waiting?: boolean
}

export type StatusResult = Omit<NodeStatus, 'name' | 'managedBy' | 'recorded'>

export interface StatusReport extends Coverage {
  nodes: NodeStatus[]
  caNotAfter: Date
  /** Of the API server that answered, if one was asked. */
  apiServerNotAfter: Date | undefined
}
