export { missingSettings, OVERLAYS, SERVICES } from './flags.js'
export { makeManifests, toStream, writeManifests } from './manifests.js'
