import type { Shell } from '../../../core/node/script.js'
import { FILES_SHELL } from '../files/shell.js'
import activate from './activate.sh?raw'
import etcd from './etcd.sh?raw'
import probes from './probes.sh?raw'
import restart from './restart.sh?raw'

export const KIND = 'cluster-certs'

/** Enough to read a control plane's health. */
export const PROBE_SHELL = { uses: ['login', 'handshake'], sources: [probes, etcd] } satisfies Shell

export const CHANGE_SHELL: Shell = {
  uses: ['transaction', 'restart', ...PROBE_SHELL.uses, ...(FILES_SHELL.uses ?? [])],
  sources: [...PROBE_SHELL.sources, restart, activate, ...(FILES_SHELL.sources ?? [])],
  errors: {
    ...FILES_SHELL.errors,
    'certificates-changed': () => ["another run changed the node's certificates meanwhile", 'Run this again.'],
  },
}
