export { caFlag, caRolloutFlags, parseCaNames } from './flags.js'
export { clusterRotationReport } from './rotation/report.js'
export { rotateClusterCas } from './rotation/rotate.js'
