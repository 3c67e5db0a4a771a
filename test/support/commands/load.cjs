// Loads the tests' bundle with V8's code cache. As a program, it runs one command line.
const { readFileSync } = require('node:fs')
const { dirname, join } = require('node:path')
const { compile } = require('../../../bin/loader.js')

const BUNDLE = join(__dirname, '../../../.cache/commands/certlet.cjs')
const CODE_CACHE = `${BUNDLE}.cache`

function load() {
  const bundle = {}
  compile(BUNDLE, readFileSync(BUNDLE, 'utf8'), readFileSync(CODE_CACHE)).runInThisContext()(
    bundle,
    require,
    BUNDLE,
    dirname(BUNDLE),
  )
  return bundle.exports
}

module.exports = { BUNDLE, CODE_CACHE, load }

if (require.main === module) {
  const { confineDebugging, run } = load()
  confineDebugging()
  run(process.argv.slice(2))
}
