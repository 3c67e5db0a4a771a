import { build } from 'esbuild'
import { bundleOptions, root } from '../bundle-options.js'
import { commandSources, describePackages, ownManifest } from '../commands.js'

/** As source text: the packages' descriptions, and a loader for each command. */
function embeddedSource() {
  const loaders = Object.entries(commandSources).map(([id, path]) => `'${id}': () => import('./${path}')`)
  return `export const packages = JSON.parse(${JSON.stringify(JSON.stringify(describePackages(ownManifest())))})
    export const loaders = { ${loaders.join(',')} }`
}

const embedding = {
  name: 'embedding',
  setup(bundler) {
    bundler.onResolve({ filter: /^certlet:packages$/ }, ({ path }) => ({ path, namespace: 'embedded' }))
    bundler.onLoad({ filter: /./, namespace: 'embedded' }, () => ({ contents: embeddedSource(), resolveDir: root }))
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
    banner: { js: "'use strict';" },
    // import() does not work beside a code cache.
    supported: { 'dynamic-import': false },
  })
  return Object.keys(metafile.inputs)
}
