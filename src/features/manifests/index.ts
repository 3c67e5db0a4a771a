export { manifestSettings, missingSettings } from './flags.js'
export { makeManifests, OVERLAYS, SERVICES, toStream, writeManifests } from './manifests.js'
