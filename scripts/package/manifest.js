import { Plugin } from '@oclif/core'
import { createLoader } from '../../bin/loader.js'
import { root } from '../bundle-options.js'
import { ownSources } from '../commands.js'
import { commandFile } from './command-file.js'

class BuiltPlugin extends Plugin {
  #load = createLoader(`${root}dist`)

  async getCommandIDs() {
    return Object.keys(ownSources)
  }

  async findCommand(id) {
    return this.#load(commandFile(id)).default
  }
}

/** oclif's description of the commands in dist/. With it, a command or the help needs no other command's code. */
export async function makeManifest() {
  const plugin = new BuiltPlugin({ root, type: 'core', ignoreManifest: true, errorOnManifestCreate: true })
  await plugin.load()
  return plugin.manifest
}
