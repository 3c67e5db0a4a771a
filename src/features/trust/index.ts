export { type KubeletClient, MIRROR_PODS, readApiServer } from './api-server/mirror-pods.js'
export { applyTrust, connectAndApplyTrust, type TrustReport } from './apply.js'
export { trustSnippets } from './cli/print.js'
export { apiServerTimeoutFlag, parseApiServerTimeout, trustJson, trustText } from './cli/report.js'
export { isSignedByAny, readCas, readClusterCas, WITH_CLUSTER_CA } from './cluster-ca.js'
export {
  type AddressTypes,
  addressTypesOf,
  dialledAddresses,
  flagValues,
  type KubeletEndpoint,
  listKubeletEndpoints,
  USUAL_ORDER,
} from './endpoints.js'
export { ClientGuard } from './guards/client-guard.js'
export { refuseOlderCheckout, refuseRemovedTrust } from './guards/older-checkout.js'
export { loadNewControlPlane } from './lazy.js'
export { findMetricsServer } from './metrics-server/find.js'
export { metricsContainer } from './metrics-server/tls-settings.js'
export { BUNDLE_CONFIGMAP, BUNDLE_KEY } from './objects/bundle-configmap.js'
export { CA_FLAG } from './objects/cluster-configuration.js'
export { kubeadmFlag } from './objects/kubeadm-config.js'
export { findOutdatedClients, findOutdatedUnmanagedClients } from './outdated-clients.js'
export { removeTrust } from './remove.js'
export { readControlPlanes } from './verifiers/control-planes.js'
