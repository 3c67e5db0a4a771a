export { type Client, MIRROR_PODS, readApiServer } from './api-server/pods.js'
export { applyTrust, applyWithApi, type TrustReport } from './apply.js'
export { trustSnippets } from './cli/print.js'
export { apiServerTimeoutFlag, apiServerTimeoutOf, trustJson, trustText } from './cli/report.js'
export { ClientGuard } from './client-guard.js'
export { isSignedByAny, readCas, readClusterCas, WITH_CLUSTER_CA } from './cluster-ca.js'
export { CA_FLAG } from './cluster-configuration.js'
export {
  dialledBy,
  flagValues,
  type KubeletEndpoint,
  listEndpoints,
  type Preference,
  preferenceOf,
  USUAL_ORDER,
} from './endpoints.js'
export { kubeadmFlag } from './kubeadm.js'
export { trustLag, unmanagedLag } from './lag.js'
export { loadNewControlPlane } from './lazy.js'
export { findMetricsServer } from './metrics-server.js'
export { refuseOlderCheckout, refuseRemovedTrust } from './older-checkout.js'
export { BUNDLE_KEY, BUNDLE_MAP } from './published.js'
export { removeTrust } from './remove.js'
export { askControlPlanes } from './verifiers.js'
export { serverOf } from './wiring.js'
