import { readdirSync } from 'node:fs'
import { fileURLToPath } from 'node:url'
import { skipIndexes } from './skip-indexes.js'
import { trim } from './trim.js'

export const root = fileURLToPath(new URL('..', import.meta.url))

/** Each command's path in commands/, without its extension. */
export const commandPaths = readdirSync(`${root}commands`, { recursive: true })
  .filter((path) => path.endsWith('.ts'))
  .map((path) => path.slice(0, -3))

/** oclif's setting for "there is no TypeScript here to look for". */
export const NO_TRANSPILING = '(globalThis.oclif ??= {}).enableAutoTranspile = false;'

/** What the bundles for dist/ and for the single executable have in common. */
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
  // Names stay, for stack traces.
  minifyWhitespace: true,
  minifySyntax: true,
  lineLimit: 200,
  legalComments: 'none',
  metafile: true,
  logLevel: 'warning',
}
