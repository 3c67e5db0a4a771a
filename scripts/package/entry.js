// What bin/run.js loads, as dist/main.cjs.
import { readPackageFile } from '../../src/lib/templates.js'
import { runEmbedded } from '../run-embedded.js'
import { commandFile } from './command-file.js'

export function run(argv) {
  const packages = JSON.parse(readPackageFile('dist/commands.json'))
  return runEmbedded(argv, packages, (id) => require(commandFile(id)))
}
