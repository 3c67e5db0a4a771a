// Loads the tests' bundle with V8's code cache. As a program, it runs one command line.
const { readFileSync } = require('node:fs')
const { dirname, join } = require('node:path')
const { Script } = require('node:vm')

const BUNDLE = join(__dirname, '../../../.cache/commands/certlet.cjs')
const CODE_CACHE = `${BUNDLE}.cache`

const compile = (cachedData) =>
  new Script(`(function (module, require, __filename, __dirname) {${readFileSync(BUNDLE, 'utf8')}\n})`, {
    filename: BUNDLE,
    cachedData,
  })

function load() {
  const bundle = {}
  compile(readFileSync(CODE_CACHE)).runInThisContext()(bundle, require, BUNDLE, dirname(BUNDLE))
  return bundle.exports
}

module.exports = { BUNDLE, CODE_CACHE, compile, load }

if (require.main === module) {
  const { confineDebugging, run } = load()
  confineDebugging()
  run(process.argv.slice(2))
}
