import type { CertletError } from '../../lib/errors.js'
import type { Manager } from '../folder/model.js'
import type { Health } from '../node/health.js'
import type { CertificateSummary } from '../rollout/result.js'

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
