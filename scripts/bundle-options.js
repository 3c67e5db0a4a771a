import { fileURLToPath } from 'node:url'
import { skipIndexes } from './skip-indexes.js'
import { trim } from './trim.js'

export const root = fileURLToPath(new URL('..', import.meta.url))

/** What the bundles for dist/ and for the tests have in common. */
export const bundleOptions = {
  absWorkingDir: root,
  bundle: true,
  platform: 'node',
  target: 'node20',
  plugins: [trim, skipIndexes],
  // A feature's node-side shell.
  loader: { '.sh': 'text' },
  // The same parser as ES modules. The default build reads process.env at every token, which shows in a long node list.
  alias: { yaml: './node_modules/yaml/browser/index.js' },
  define: { 'import.meta.dirname': '__dirname' },
  // Names stay, for stack traces.
  minifyWhitespace: true,
  minifySyntax: true,
  lineLimit: 200,
  legalComments: 'none',
  metafile: true,
  logLevel: 'warning',
}
