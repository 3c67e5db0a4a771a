// An esbuild plugin that keeps out of the bundle what would be loaded at every start and never used.
const absent = 'throw new Error("this module is not in certlet\'s bundle")'

/** Stands in for a module whose exports are read only where they are used, and loads it then. */
const deferred = (path) => `module.exports = new Proxy({}, {
  get: (_, name) => name === '__esModule' || (name === 'default' ? require('${path}') : require('${path}')[name])
})`

/** oclif needs these only for help, for errors, or for what certlet does not use. */
const OCLIF_DEFERRED = ['ansis', 'clean-stack', 'ejs', 'string-width', 'widest-line', 'wrap-ansi', 'ansi-escapes']
const OCLIF_DEFERRED_BUILTINS = ['node:child_process', 'node:perf_hooks', 'node:readline']

/** By the importing package: each module that is replaced, and its replacement. */
const REPLACEMENTS = {
  // It tries two native add-ons, and does without by using node:crypto.
  ssh2: {
    'cpu-features': absent,
    './crypto/build/Release/sshcrypto.node': absent,
  },
  undici: {
    // Reads FormData bodies, and brings most of fetch with it.
    '../web/fetch/body.js': absent,
    // certlet's sockets never negotiate HTTP/2.
    './client-h2.js': 'module.exports = () => { throw new Error("HTTP/2 is not in certlet\'s bundle") }',
  },
  '@oclif/core': {
    // Tried for plugins that are not compiled.
    typescript: absent,
    // Tried for a check of Node's version against oclif's own package.json, which a bundle does not have.
    semver: absent,
    // Searches for commands where there is no manifest.
    tinyglobby: 'exports.glob = () => { throw new Error("oclif.manifest.json is out of date; run: npm run build") }',
    // Matches the patterns in the list of plugins, and ours holds only names.
    minimatch: 'exports.minimatch = (name, pattern) => name === pattern',
    // Its log would show arguments, so bin/debugging.js keeps it off.
    debug: 'module.exports = () => () => {}',
    // These two read a plugin's folder, and ours are in the bundle.
    lilconfig: '',
    'get-package-type': '',
    // Makes "linux" into "wsl" in the version.
    'wsl-utils': 'export const isWsl = false',
    // 30 kB of animations, of which completion shows one.
    'cli-spinners': 'exports.dots2 = exports.line = { frames: ["-", "+"] }',
    // Reads a theme at every start, for which the real one would start Node's thread pool.
    'node:fs/promises': `${deferred('node:fs/promises')}
      const readFile = async (...args) => require('node:fs').readFileSync(...args)
      module.exports = { __proto__: module.exports, readFile }`,
    ...Object.fromEntries([...OCLIF_DEFERRED, ...OCLIF_DEFERRED_BUILTINS].map((path) => [path, deferred(path)])),
  },
}

const isIn = (owner, file) => file.split('/node_modules/').at(-1).startsWith(`${owner}/`)

export const trim = {
  name: 'trim',
  setup(bundler) {
    for (const [owner, modules] of Object.entries(REPLACEMENTS)) {
      for (const [path, contents] of Object.entries(modules)) {
        const filter = new RegExp(`^${path.replaceAll('.', '\\.')}$`)
        bundler.onResolve({ filter }, ({ importer, resolveDir }) =>
          isIn(owner, importer) ? { path, namespace: 'trimmed', pluginData: resolveDir } : undefined,
        )
        bundler.onLoad({ filter, namespace: 'trimmed' }, ({ pluginData }) => ({ contents, resolveDir: pluginData }))
      }
    }
  },
}
