import { loaders, packages } from 'certlet:packages'
import { runEmbedded } from '../../../scripts/run-embedded.js'

export const run = (argv) => runEmbedded(argv, packages, (id) => loaders[id]())
