// Bundles the source into dist/ and lists the commands for oclif. `npm run typecheck` checks the types.
import { rmSync, writeFileSync } from 'node:fs'
import { Plugin } from '@oclif/core'
import { build } from 'esbuild'
import { bundleOptions, commandPaths, NO_TRANSPILING, root } from './bundle-options.js'
import { licenceNotices } from './licences.js'
import { podFiles } from './pod-files.js'

process.chdir(root)
for (const path of ['dist', 'oclif.manifest.json']) rmSync(path, { recursive: true, force: true })

// Bundled CommonJS expects these three.
const prelude = `import { createRequire as __createRequire } from 'node:module';
const require = __createRequire(import.meta.url), __filename = import.meta.filename, __dirname = import.meta.dirname;
${NO_TRANSPILING}`

// Dependencies are bundled too: finding and reading their hundreds of files was most of a small command's time.
const { metafile } = await build({
  ...bundleOptions,
  entryPoints: [
    { in: 'src/core/cli/main.ts', out: 'main' },
    { in: 'src/features/demo/sandbox.ts', out: 'sandbox' }, // For bench/.
    ...commandPaths.map((path) => ({ in: `commands/${path}.ts`, out: `commands/${path}` })),
  ],
  outdir: 'dist',
  chunkNames: 'chunks/[name]-[hash]',
  splitting: true,
  format: 'esm',
  banner: { js: prelude },
})
writeFileSync('dist/THIRD-PARTY-LICENSES.txt', licenceNotices(Object.keys(metafile.inputs)))

// Without a manifest, oclif imports every command to run one.
const plugin = new Plugin({ root, type: 'core', ignoreManifest: true, errorOnManifestCreate: true })
await plugin.load()
writeFileSync('dist/pod-files.json', JSON.stringify(podFiles(metafile.outputs, plugin)))
writeFileSync('oclif.manifest.json', JSON.stringify(plugin.manifest))
