export { knownControlPlanes, openControlPlanes } from './access/control-planes.js'
export { type ClusterContext, type ClusterFlags, clusterFlags, withCluster } from './access/flags.js'
export type { Member } from './access/member.js'
export { accessFlagsOf } from './access/repeat-flags.js'
export {
  CA_NAMES,
  type CaChange,
  type CaPair,
  type CaRecord,
  type ClusterRotation,
  keptFolderOf,
  keptKeyPath,
  keptNameOf,
} from './ca/record.js'
export { caRecordOf, writeCaRecord } from './ca/store.js'
export { bundleFor, type CaTarget, targetsOf } from './ca/targets.js'
export { readPrevious } from './files/previous.js'
export { inspectPki } from './inventory/inspect.js'
export { ControlPlaneAuthority, type KeyHolder, keyHolder, keyMismatch } from './issue/authority.js'
export { provesKey } from './issue/earlier-key.js'
export { discardReplacements, makeKeys } from './issue/new-keys.js'
export { signsTokens } from './issue/renewable.js'
export { parseIdentity } from './kubeconfig/identity.js'
export { makeKubeconfig } from './kubeconfig/kubeconfig.js'
export { kubeconfigReport, makeStdoutPrivate, updateReport } from './kubeconfig/output.js'
export { caOf, clusterCasOf, leafOf } from './lookup.js'
export type { CaName, NodePki } from './model.js'
export type { RenewReport } from './renew/all-nodes.js'
export { parseLifetime } from './renew/lifetime.js'
export type { RenewOptions } from './renew/options.js'
export { bringToTargets, type PassOptions } from './renew/pass.js'
export { renewCluster } from './renew/renew.js'
export { certificatesFields, renewReport } from './renew/report.js'
export { rollBackCluster } from './rollback/rollback.js'
export { parseSanChange } from './sans/change.js'
export { type Dependent, dependentsOf } from './status/dependents.js'
export { clusterStatusCsv, clusterStatusJson } from './status/formats.js'
export { clusterMetrics, clusterStatusMetrics, type Sample, type Samples, sampleOf } from './status/metrics.js'
export { podsStartedBefore } from './status/pods.js'
export { repairsFor } from './status/remedy.js'
export { type ClusterStatus, isComplete, type StatusRow, type UnseenNode } from './status/report.js'
export { clusterStatus, isOtherKindOfHost, readClusterStatus } from './status/status.js'
export { clusterStatusText } from './status/text.js'
