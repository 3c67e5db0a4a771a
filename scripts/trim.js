// An esbuild plugin that keeps out of the bundle what would be loaded at every start and never used.
const absent = 'throw new Error("this module is not in certlet\'s bundle")'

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
  },
}

export const trim = {
  name: 'trim',
  setup(bundler) {
    for (const [owner, modules] of Object.entries(REPLACEMENTS)) {
      for (const [path, contents] of Object.entries(modules)) {
        const filter = new RegExp(`^${path.replaceAll('.', '\\.')}$`)
        bundler.onResolve({ filter }, ({ importer }) =>
          importer.includes(`/node_modules/${owner}/`) ? { path, namespace: 'trimmed' } : undefined,
        )
        bundler.onLoad({ filter, namespace: 'trimmed' }, () => ({ contents }))
      }
    }
  },
}
