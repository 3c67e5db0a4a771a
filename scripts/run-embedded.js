// Part of every bundle: it hands oclif the commands that the build found.
import { Plugin } from '@oclif/core'
import { main } from '../src/core/cli/main.js'

/** An oclif plugin whose list of commands, and their code, come from the bundle and not from a search of folders. */
class EmbeddedPlugin extends Plugin {
  constructor({ pjson, commands }, load) {
    // Only of a root plugin does oclif take the word, and search for no package.json.
    super({ isRoot: true, root: process.execPath, pjson })
    this.embedded = { commands, load }
  }

  /** The commands are added after oclif has sorted none: its sort would load Unicode's collation tables. */
  async load() {
    await super.load()
    this.commandIDs = this.embedded.commands.map(({ id }) => id)
    this.commands = this.embedded.commands.map((command) => ({
      ...command,
      load: () => this.findCommand(command.id),
      get flags() {
        return JSON.parse(command.flagsJson)
      },
    }))
  }

  async _manifest() {
    return { commands: {} }
  }

  async findCommand(id) {
    const { default: command } = await this.embedded.load(id)
    return Object.assign(command, { id, plugin: this })
  }
}

/** Runs one command line. Given its plugins, oclif looks for no others, not even in the user's home. */
export async function runEmbedded(argv, packages, load) {
  const plugins = packages.map((contents) => new EmbeddedPlugin(contents, load))
  await Promise.all(plugins.map((plugin) => plugin.load()))
  await main(argv, { root: process.execPath, plugins: new Map(plugins.map((plugin) => [plugin.name, plugin])) })
}
