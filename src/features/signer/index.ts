export {
  caSecretLag,
  describeSecret,
  heldCertificates,
  holdsOwnCa,
  refreshCaSecret,
  secretPath,
  withCa,
} from './ca-secret.js'
export { parseSuffixes, signerFlags, signerOptions } from './flags.js'
export {
  connectAndRefreshInventoryConfigMap,
  ensureInventoryConfigMap,
  fillFromInventoryConfigMap,
  planInventoryConfigMap,
  planInventoryConfigMapRemoval,
  refreshInventoryConfigMap,
} from './inventory-configmap/update.js'
export { openReplica } from './replica.js'
