// What the tests' bundle exports: the CLI with its commands embedded, as in the single executable.
export { confineDebugging } from '../../../bin/debugging.js'

export async function run(argv) {
  const [{ main }, { embeddedCommands }] = await Promise.all([
    import('../../../src/core/cli/main.js'),
    import('../../../scripts/binary/plugins.js'),
  ])
  await main(argv, await embeddedCommands())
}
