// Loads dist/ with the code cache that the build made, as compiling is most of a small command's time. Nothing is
// written at run time, and a cache is read only from dist/: whoever can change it can change the code too.
const { existsSync, readFileSync, statSync } = require('node:fs')
const { join } = require('node:path')
const { Script } = require('node:vm')

/** V8 checks only its own version, and a cache from another build of Node can crash it. */
function cacheFolder(dist) {
  const { version, platform, arch, execPath } = process
  const size = statSync(execPath, { throwIfNoEntry: false })?.size
  return join(dist, `cache-${version}-${platform}-${arch}-${size}`)
}

function compile(filename, cachedData) {
  const source = `(function (module, require, __filename, __dirname) {${readFileSync(filename, 'utf8')}\n})`
  return new Script(source, { filename, cachedData })
}

/** A `require` for the files of `dist`, which all lie in that one folder. */
function createLoader(dist) {
  const caches = cacheFolder(dist)
  const isCached = existsSync(caches)
  const modules = new Map()

  function load(path) {
    if (!path.startsWith('./')) return require(path)
    if (!modules.has(path)) {
      const [file, module] = [join(dist, path), { exports: {} }]
      const script = compile(file, isCached ? readFileSync(join(caches, path)) : undefined)
      script.runInThisContext()(module, load, file, dist)
      modules.set(path, module)
    }
    return modules.get(path).exports
  }
  return load
}

module.exports = { cacheFolder, compile, createLoader }
