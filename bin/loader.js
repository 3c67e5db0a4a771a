// Loads dist/ with the code cache that the build made, since compiling is most of a small command's time. Nothing is
// written at run time, and the cache lies in dist/: whoever can change it can change the code too.
const { readFileSync, statSync } = require('node:fs')
const { Script } = require('node:vm')
const { crc32 } = require('node:zlib')

/** Within dist/: the cache, and the file that names the Node that made it. */
const CACHE = 'cache'
const CACHE_STAMP = 'cache/made-by'
const CHECKSUM_BYTES = 4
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

/** V8 compares only lengths. It would run the code of an earlier source, and crash on damaged code. */
function checksum(source, code) {
  const bytes = Buffer.alloc(CHECKSUM_BYTES)
  // Node 21 to 22.1 have no crc32.
  if (crc32) bytes.writeUInt32BE(crc32(code, crc32(source)))
  return bytes
}

/** What a file in the cache holds. */
const withChecksum = (source, code) => Buffer.concat([code, checksum(source, code)])

/** The cache only saves time, so a file of it that cannot be read is no error. */
function readOrEmpty(path) {
  try {
    return readFileSync(path)
  } catch {
    return Buffer.alloc(0)
  }
}

function readCache(path, source) {
  const file = readOrEmpty(path)
  const code = file.subarray(0, -CHECKSUM_BYTES)
  return checksum(source, code).equals(file.subarray(-CHECKSUM_BYTES)) ? code : undefined
}

/** Reads the source and the cache of a file in the folder `dist`. */
function readerOf(dist) {
  const isCached = readOrEmpty(`${dist}/${CACHE_STAMP}`).toString() === nodeBuild()
  return (name) => {
    const source = readFileSync(`${dist}/${name}`, 'utf8')
    return { source, cache: isCached ? readCache(`${dist}/${CACHE}/${name}`, source) : undefined }
  }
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

module.exports = { CACHE, CACHE_STAMP, compile, createLoader, nodeBuild, readerOf, withChecksum }
