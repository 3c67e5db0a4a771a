// Where the single executable starts, as the package does in bin/run.js.
import { createRequire } from 'node:module'
import { confineDebugging } from '../../bin/debugging.js'
import { name, version } from '../../package.json'
import { readTemplate } from '../../src/lib/templates.js'

/** certlet starts its small helpers as `node -e SOURCE -- ARGS`. Here it is that node too, for those sources alone. */
async function isHelper(source) {
  const { RELAY } = await import('../../src/lib/transport/openssh/askpass.js')
  const { PIPE } = await import('../../src/lib/transport/openssh/arguments.js')
  return [RELAY, PIPE, readTemplate('sandbox/spawner.cjs')].includes(source)
}

async function start(argv) {
  if (argv.length === 1 && argv[0] === '--version') {
    console.log(`${name}/${version} ${process.platform}-${process.arch} node-${process.version}`)
  } else if (argv[0] === '-e' && (await isHelper(argv[1]))) {
    process.argv = [process.execPath, ...argv.slice(3)]
    new Function('require', argv[1])(createRequire(process.execPath))
  } else {
    confineDebugging()
    const { run } = await import('./run.js')
    await run(argv)
  }
}

start(process.argv.slice(2))
