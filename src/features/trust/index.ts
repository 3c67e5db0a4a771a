export { completeNewControlPlanes, findNewControlPlanes } from './api-server/joined.js'
export { applyTrust, connectAndApplyTrust } from './apply.js'
export { CA_FLAG } from './ca-flag.js'
export { apiServerTimeoutFlag, parseApiServerTimeout, trustJson, trustText } from './cli/report.js'
export { readClusterCas, WITH_CLUSTER_CA } from './cluster-ca.js'
export { ClientGuard, refuseOlderCheckout, refuseRemovedTrust } from './guards/client-guard.js'
export { loadNewControlPlane } from './lazy.js'
export { findMetricsServer } from './metrics-server/find.js'
export { mountsBundle } from './metrics-server/tls-settings.js'
export { BUNDLE_CONFIGMAP, readPublishedBundle } from './objects/bundle-configmap.js'
export { kubeadmFlag } from './objects/kubeadm-config.js'
export {
  hasOwnServerTlsBootstrap,
  newNodesAskSigner,
  planKubeletConfig,
} from './objects/kubelet-config.js'
export { findOutdatedClients, findOutdatedUnmanagedClients } from './outdated-clients.js'
export { previewTrust } from './preview.js'
export { removeTrust } from './remove.js'
export { trustSnippets } from './snippets.js'
export { type ControlPlaneReport, readControlPlanes } from './verifiers/control-planes.js'
export { type ApiServerPod, listApiServerPods } from './verifiers/in-cluster.js'
