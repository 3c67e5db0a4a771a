export { bootstrap } from './bootstrap.js'
export { givenFields, inNodeGroup, nodeFlags } from './cli/flags.js'
export { editReport, importReport, nodeJson, nodeTable, removeReport } from './cli/reports.js'
export { waitFlags, waitWithFlags } from './cli/wait.js'
export { editNodes, involvesSigner } from './edit.js'
export { readHostKey } from './host-key.js'
export { type ImportReport, importCluster, importFile } from './import.js'
export { FORMATS } from './inventory/model.js'
export { readInventory } from './inventory/read.js'
export { removeNodes } from './remove.js'
export { removeSecrets } from './remove-secrets.js'
export {
  describeRestored,
  planRestore,
  type Restore,
  removeOwnFiles,
  restoreKubelet,
  stillRequests,
} from './restore.js'
export { preserveSecretRecords } from './secrets/preserve.js'
export { describeSecrets, findLeftoverSecrets, type LeftoverSecrets, REMOVE_SECRETS } from './secrets/records.js'
export { CHECKS } from './wait.js'
