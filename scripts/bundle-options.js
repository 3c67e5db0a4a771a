import { readdirSync } from 'node:fs'
import { resolve } from 'node:path'
import { fileURLToPath } from 'node:url'
import { trim } from './trim.js'

export const root = fileURLToPath(new URL('..', import.meta.url))

/** Each command's path in commands/, without its extension. */
export const commandPaths = readdirSync(`${root}commands`, { recursive: true })
  .filter((path) => path.endsWith('.ts'))
  .map((path) => path.slice(0, -3))

/** oclif's setting for "there is no TypeScript here to look for". */
export const NO_TRANSPILING = '(globalThis.oclif ??= {}).enableAutoTranspile = false;'

/** A feature's index.ts only re-exports. Told so, esbuild loads for each command just the files that it uses. */
const featureIndexes = {
  name: 'feature-indexes',
  setup(bundler) {
    bundler.onResolve({ filter: /^\..*\/index\.js$/ }, ({ path, resolveDir }) => {
      const index = resolve(resolveDir, path).replace(/js$/, 'ts')
      return index.startsWith(`${root}src/features/`) ? { path: index, sideEffects: false } : undefined
    })
  },
}

/** What the bundles for dist/ and for the single executable have in common. */
export const bundleOptions = {
  absWorkingDir: root,
  bundle: true,
  platform: 'node',
  target: 'node20',
  plugins: [trim, featureIndexes],
  // The same parser as ES modules. The default build reads process.env at every token, which shows in a long node list.
  alias: { yaml: './node_modules/yaml/browser/index.js' },
  // Names stay, for stack traces.
  minifyWhitespace: true,
  minifySyntax: true,
  lineLimit: 200,
  legalComments: 'none',
  metafile: true,
  logLevel: 'warning',
}
