// Bundles the source into dist/ and lists the commands for oclif. `npm run typecheck` checks the types.
import { readdirSync, rmSync, writeFileSync } from 'node:fs'
import { fileURLToPath } from 'node:url'
import { Plugin } from '@oclif/core'
import { build } from 'esbuild'
import { licenceNotices } from './licences.js'
import { trim } from './trim.js'

const root = fileURLToPath(new URL('..', import.meta.url))
process.chdir(root)
for (const path of ['dist', 'oclif.manifest.json']) rmSync(path, { recursive: true, force: true })

// Bundled CommonJS expects these three. The last line is oclif's setting for "there is no TypeScript here to look for".
const prelude = `import { createRequire as __createRequire } from 'node:module';
const require = __createRequire(import.meta.url), __filename = import.meta.filename, __dirname = import.meta.dirname;
(globalThis.oclif ??= {}).enableAutoTranspile = false;`

// Dependencies are bundled too: finding and reading their hundreds of files was most of a small command's time.
const commands = readdirSync('commands', { recursive: true }).filter((path) => path.endsWith('.ts'))
const { metafile } = await build({
  entryPoints: [
    { in: 'src/ui/main.ts', out: 'main' },
    { in: 'src/sandbox/sandbox.ts', out: 'sandbox' }, // For bench/.
    ...commands.map((path) => ({ in: `commands/${path}`, out: `commands/${path.slice(0, -3)}` })),
  ],
  absWorkingDir: root,
  outdir: 'dist',
  chunkNames: 'chunks/[name]-[hash]',
  bundle: true,
  splitting: true,
  platform: 'node',
  format: 'esm',
  target: 'node20',
  banner: { js: prelude },
  plugins: [trim],
  // The same parser as ES modules. The default build reads process.env at every token, which shows in a long node list.
  alias: { yaml: './node_modules/yaml/browser/index.js' },
  // Names stay, for stack traces.
  minifyWhitespace: true,
  minifySyntax: true,
  lineLimit: 200,
  legalComments: 'none',
  metafile: true,
  logLevel: 'warning',
})
writeFileSync('dist/THIRD-PARTY-LICENSES.txt', licenceNotices(Object.keys(metafile.inputs)))

// Without a manifest, oclif imports every command to run one.
const plugin = new Plugin({ root, type: 'core', ignoreManifest: true, errorOnManifestCreate: true })
await plugin.load()
writeFileSync('oclif.manifest.json', JSON.stringify(plugin.manifest))
