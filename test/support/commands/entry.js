// What the tests' bundle exports: the CLI with its commands embedded, as in the single executable.
export { confineDebugging } from '../../../bin/debugging.js'

export async function run(argv) {
  await (await import('../../../scripts/binary/run.js')).run(argv)
}
