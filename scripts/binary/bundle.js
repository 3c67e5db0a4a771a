import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { build } from 'esbuild'
import { bundleOptions, NO_TRANSPILING, root } from '../bundle-options.js'

const readJson = (...path) => JSON.parse(readFileSync(join(root, ...path), 'utf8'))

/** As source text: what oclif would read from a package's folder, and a loader for each of its commands. */
function describePackage(folder, sourceOf = (path) => path) {
  const { name, version, description, oclif } = readJson(folder, 'package.json')
  const manifest = readJson(folder, 'oclif.manifest.json')
  const loaders = Object.entries(manifest.commands).map(
    ([id, { relativePath }]) =>
      `${JSON.stringify(id)}: () => import(${JSON.stringify(join(root, folder, ...sourceOf(relativePath)))})`,
  )
  const pjson = { name, version, description, oclif: { ...oclif, hooks: {} } }
  return `{ ...${JSON.stringify({ pjson, manifest })}, loaders: { ${loaders.join(',')} } }`
}

const embedding = {
  name: 'embedding',
  setup(bundler) {
    const packages = [
      describePackage('.', ([_dist, ...path]) => path),
      ...readJson('package.json').oclif.plugins.map((name) => describePackage(join('node_modules', name))),
    ]
    bundler.onResolve({ filter: /^certlet:packages$/ }, ({ path }) => ({ path, namespace: 'embedded' }))
    bundler.onLoad({ filter: /./, namespace: 'embedded' }, () => ({
      contents: `export default [${packages.join(',')}]`,
      resolveDir: root,
    }))
  },
}

/** Writes all of certlet as the one CommonJS script that Node can embed, and returns the files that went into it. */
export async function bundle(outfile, entry = 'scripts/binary/entry.js') {
  const { metafile } = await build({
    ...bundleOptions,
    entryPoints: [entry],
    outfile,
    format: 'cjs',
    plugins: [...bundleOptions.plugins, embedding],
    banner: { js: `'use strict'; const __url = require('node:url').pathToFileURL(__filename).href; ${NO_TRANSPILING}` },
    define: { 'import.meta.url': '__url' },
    // import() does not work beside a code cache.
    supported: { 'dynamic-import': false },
  })
  return Object.keys(metafile.inputs)
}
