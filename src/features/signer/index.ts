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
export { INVENTORY_CONFIGMAP } from './inventory-configmap/format.js'
export {
  connectAndRefreshInventoryConfigMap,
  ensureInventoryConfigMap,
  fillFromInventoryConfigMap,
  planInventoryConfigMap,
  planInventoryConfigMapDeletion,
  planInventoryConfigMapRemoval,
  refreshInventoryConfigMap,
} from './inventory-configmap/update.js'
export { openReplica } from './replica.js'
