// Bundles the source into dist/, lists the commands for oclif, and compiles the code cache. `npm run typecheck` checks
// the types.
import { mkdirSync, rmSync, writeFileSync } from 'node:fs'
import { basename, join } from 'node:path'
import { build, transform } from 'esbuild'
import { cacheFolder } from '../bin/loader.js'
import { bundleOptions, root } from './bundle-options.js'
import { makeCodeCache } from './code-cache.js'
import { commandSources, describePackages } from './commands.js'
import { licenceNotices } from './licences.js'
import { commandFile } from './package/command-file.js'
import { makeManifest } from './package/manifest.js'
import { podFiles } from './package/pod-files.js'

/** Node 20 has a code cache only for scripts, and esbuild splits only ES modules. */
async function writeAsCommonJs({ path, text }) {
  const { target, minifyWhitespace, lineLimit } = bundleOptions
  const options = { format: 'cjs', banner: "'use strict';", supported: { 'dynamic-import': false } }
  const { code } = await transform(text, { target, minifyWhitespace, lineLimit, ...options })
  writeFileSync(path, code)
}

process.chdir(root)
for (const path of ['dist', 'oclif.manifest.json']) rmSync(path, { recursive: true, force: true })
mkdirSync('dist')

// Dependencies are bundled too: finding and reading their hundreds of files was most of a small command's time.
const { metafile, outputFiles } = await build({
  ...bundleOptions,
  entryPoints: [
    { in: 'scripts/package/entry.js', out: 'main' },
    { in: 'src/features/demo/sandbox.ts', out: 'sandbox' },
    ...Object.entries(commandSources).map(([id, path]) => ({ in: path, out: basename(commandFile(id), '.cjs') })),
  ],
  outdir: 'dist',
  outExtension: { '.js': '.cjs' },
  splitting: true,
  format: 'esm',
  write: false,
})
await Promise.all(outputFiles.map(writeAsCommonJs))
// For bench/.
writeFileSync('dist/sandbox.js', "import sandbox from './sandbox.cjs'\nexport const { Sandbox } = sandbox\n")
writeFileSync('dist/THIRD-PARTY-LICENSES.txt', licenceNotices(Object.keys(metafile.inputs)))

// V8 keeps what it has compiled, so this comes before any of the code is loaded.
const caches = outputFiles.map(({ path }) => [basename(path), makeCodeCache(path)])
mkdirSync(cacheFolder('dist'))
for (const [name, cache] of caches) writeFileSync(join(cacheFolder('dist'), name), cache)

const manifest = await makeManifest()
const packages = describePackages(manifest)
writeFileSync('dist/commands.json', JSON.stringify(packages))
writeFileSync('dist/pod-files.json', JSON.stringify(podFiles(metafile.outputs, packages[0])))
// Last, since scripts/setup.js takes it as the sign of a whole build.
writeFileSync('oclif.manifest.json', JSON.stringify(manifest))
