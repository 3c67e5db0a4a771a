export { clusterFlags, withCluster } from './access/flags.js'
export { parseIdentity } from './kubeconfig/identity.js'
export { makeKubeconfig } from './kubeconfig/kubeconfig.js'
export { kubeconfigReport, makeStdoutPrivate } from './kubeconfig/output.js'
