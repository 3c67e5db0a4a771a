import packages from 'certlet:packages'
import { Plugin } from '@oclif/core'

/** An oclif plugin whose list of commands, and their code, come from the bundle and not from a folder. */
class EmbeddedPlugin extends Plugin {
  constructor({ pjson, manifest, loaders }) {
    // Only of a root plugin does oclif take the word, and search for no package.json.
    super({ isRoot: true, root: process.execPath, pjson })
    this.embedded = { manifest, loaders }
  }

  async _manifest() {
    this.commandIDs = Object.keys(this.embedded.manifest.commands)
    return this.embedded.manifest
  }

  async findCommand(id) {
    const { default: command } = await this.embedded.loaders[id]()
    return Object.assign(command, { id, plugin: this })
  }
}

/** Options for oclif's Config. Given its plugins, it looks for no others, not even in the user's home. */
export async function embeddedCommands() {
  const plugins = packages.map((contents) => new EmbeddedPlugin(contents))
  await Promise.all(plugins.map((plugin) => plugin.load()))
  return { root: process.execPath, plugins: new Map(plugins.map((plugin) => [plugin.name, plugin])) }
}
