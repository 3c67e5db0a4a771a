// What the tests' bundle exports: the CLI with all its commands.
export { confineDebugging } from '../../../bin/debugging.js'

export async function run(argv) {
  await (await import('./run.js')).run(argv)
}
