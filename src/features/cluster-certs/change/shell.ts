import type { Shell } from '../../../core/node/script.js'
import { FILES_SHELL } from '../files/shell.js'
import activate from './activate.sh?raw'
import cas from './cas.sh?raw'
import etcd from './etcd.sh?raw'
import probes from './probes.sh?raw'
import restart from './restart.sh?raw'
import revert from './revert.sh?raw'

export const KIND = 'cluster-certs'

export const QUORUM_AT_RISK: [string, string] = [
  'etcd must restart to load its CAs, and would lose its quorum, since not all its members are healthy',
  "Bring etcd's other members back, or remove those that are gone for good. Then run this again.",
]

/** Enough to read a control plane's health. */
export const PROBE_SHELL = { uses: ['login', 'handshake'], sources: [probes, etcd] } satisfies Shell

export const CHANGE_SHELL: Shell = {
  uses: ['transaction', 'restart', 'kubelet-startup', ...PROBE_SHELL.uses, ...(FILES_SHELL.uses ?? [])],
  sources: [...PROBE_SHELL.sources, cas, restart, activate, revert, ...(FILES_SHELL.sources ?? [])],
  errors: {
    ...FILES_SHELL.errors,
    'certificates-changed': () => ["another run changed the node's certificates meanwhile", 'Run this again.'],
    'quorum-at-risk': () => QUORUM_AT_RISK,
  },
}
