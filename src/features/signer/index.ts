export { parseSuffixes, signerFlags, signerOptions } from './flags.js'
export {
  ensureMirror,
  followInMirror,
  planMirror,
  planUnmirror,
  recallMirror,
  refreshMirror,
} from './inventory-configmap/write.js'
export { openReplica } from './replica.js'
