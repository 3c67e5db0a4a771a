export { renewerFlags, renewerOptions } from './flags.js'
export { RENEWER_LEASE, type RenewerLease, renewerLeasesIn } from './lease.js'
export { openRenewer } from './replica.js'
export { renewerRoles } from './rights.js'
