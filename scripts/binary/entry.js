// Where the single executable starts, as the package does in bin/run.js. It holds dist/ as assets.
import { createRequire } from 'node:module'
import { getAsset, getRawAsset } from 'node:sea'
import { confineDebugging } from '../../bin/debugging.js'
import { CACHE, createLoader } from '../../bin/loader.js'
import { name, version } from '../../package.json'

const argv = process.argv.slice(2)
const load = createLoader('dist', (file) => ({
  source: getAsset(`dist/${file}`, 'utf8'),
  cache: new Uint8Array(getRawAsset(`dist/${CACHE}/${file}`)),
}))

if (argv.length === 1 && argv[0] === '--version') {
  console.log(`${name}/${version} ${process.platform}-${process.arch} node-${process.version}`)
} else if (argv[0] === '-e' && load('./helpers.cjs').isHelper(argv[1])) {
  process.argv = [process.execPath, ...argv.slice(3)]
  new Function('require', argv[1])(createRequire(process.execPath))
} else {
  confineDebugging()
  load('./main.cjs').run(argv)
}
