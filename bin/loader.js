// Loads dist/ with the code cache that the build made, since compiling is most of a small command's time. Nothing is
// written at run time, and the cache lies in dist/: whoever can change it can change the code too.
const { existsSync, readFileSync, statSync } = require('node:fs')
const { Script } = require('node:vm')

/** Within dist/: the cache, and the file that names the Node that made it. */
const CACHE = 'cache'
const CACHE_STAMP = 'cache/made-by'
const LOAD_ALL_AFTER_MS = 500

/** V8 checks only its own version, and a cache from another build of Node can crash it. */
function nodeBuild() {
  const { version, platform, arch, execPath } = process
  return `${version} ${platform}-${arch} ${statSync(execPath, { throwIfNoEntry: false })?.size}`
}

function compile(filename, source, cachedData) {
  return new Script(`(function (module, require, __filename, __dirname) {${source}\n})`, { filename, cachedData })
}

/** A `require` that loads the module when one of its exports is first read. A short command reads few of them. */
function deferring(load) {
  let waiting = new Set()
  // A rollout or a service must still have its code if the package is replaced while it runs.
  setTimeout(() => {
    for (const path of waiting) {
      try {
        load(path)
      } catch {
        // The code that needs the module will meet the same error, and can handle it.
      }
    }
    waiting = undefined
  }, LOAD_ALL_AFTER_MS).unref()

  return (path) => {
    if (!waiting) return load(path)
    waiting.add(path)
    const get = (_, name, standIn) => Object.setPrototypeOf(standIn, load(path))[name]
    return Object.create(new Proxy({}, { get }))
  }
}

/** Reads the source and the cache of a file in the folder `dist`. */
function readerOf(dist) {
  const stamp = `${dist}/${CACHE_STAMP}`
  const isCached = existsSync(stamp) && readFileSync(stamp, 'utf8') === nodeBuild()
  return (name) => ({
    source: readFileSync(`${dist}/${name}`, 'utf8'),
    cache: isCached ? readFileSync(`${dist}/${CACHE}/${name}`) : undefined,
  })
}

/** A `require` for Node's modules and for the files of `dist`, which all lie in that one folder. */
function createLoader(dist, read = readerOf(dist)) {
  const modules = new Map()

  function load(path) {
    if (!path.startsWith('./')) return require(path)
    if (!modules.has(path)) {
      const name = path.slice('./'.length)
      // Not path.join: this many calls would start V8's optimising compiler.
      const [file, module] = [`${dist}/${name}`, { exports: {} }]
      const { source, cache } = read(name)
      compile(file, source, cache).runInThisContext()(module, load, file, dist)
      modules.set(path, module.exports)
    }
    return modules.get(path)
  }
  load.deferred = deferring(load)
  return load
}

module.exports = { CACHE, CACHE_STAMP, compile, createLoader, nodeBuild }
