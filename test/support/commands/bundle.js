import { build } from 'esbuild'
import { bundleOptions, root } from '../../../scripts/bundle-options.js'
import { commandSources, describePackages, manifestIn } from '../../../scripts/commands.js'

/** As source text: the packages' descriptions, and a loader for each command. */
function embeddedSource() {
  const loaders = Object.entries(commandSources).map(([id, path]) => `'${id}': () => import('./${path}')`)
  return `export const packages = JSON.parse(${JSON.stringify(JSON.stringify(describePackages(manifestIn('.'))))})
    export const loaders = { ${loaders.join(',')} }`
}

const embedding = {
  name: 'embedding',
  setup(bundler) {
    bundler.onResolve({ filter: /^certlet:packages$/ }, ({ path }) => ({ path, namespace: 'embedded' }))
    bundler.onLoad({ filter: /./, namespace: 'embedded' }, () => ({ contents: embeddedSource(), resolveDir: root }))
  },
}

/** Writes all of certlet as one CommonJS script. */
export async function bundle(outfile) {
  await build({
    ...bundleOptions,
    entryPoints: ['test/support/commands/entry.js'],
    outfile,
    format: 'cjs',
    plugins: [...bundleOptions.plugins, embedding],
    banner: { js: "'use strict';" },
    // import() does not work beside a code cache.
    supported: { 'dynamic-import': false },
  })
}
