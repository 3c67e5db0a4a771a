// Bundles the source into dist/, lists the commands for oclif, and compiles the code cache. `npm run typecheck` checks
// the types.
import { mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { basename, join } from 'node:path'
import { build, transform } from 'esbuild'
import { CACHE, CACHE_STAMP, nodeBuild, withChecksum } from '../bin/loader.js'
import { bundleOptions, root } from './bundle-options.js'
import { makeCodeCache } from './code-cache.js'
import { commandSources, describePackages } from './commands.js'
import { licenceNotices } from './licences.js'
import { commandFile } from './package/command-file.js'
import { makeManifest } from './package/manifest.js'
import { podFiles } from './package/pod-files.js'

/** For bench/. */
const SANDBOX = `import { createLoader } from '../bin/loader.js'
export const { Sandbox } = createLoader(import.meta.dirname)('./sandbox.cjs')
`

/** Node 20 has a code cache only for scripts, and esbuild splits only ES modules. */
async function writeAsCommonJs({ path, text }) {
  const { target, minifyWhitespace, lineLimit } = bundleOptions
  const options = { format: 'cjs', banner: "'use strict';", supported: { 'dynamic-import': false } }
  const { code } = await transform(text, { target, minifyWhitespace, lineLimit, ...options })
  // esbuild gives this form to named imports, and reads each name where it is used. So a module that is imported
  // only for its side effects would run late.
  writeFileSync(path, code.replace(/\b(var import_\w+=\s*require)\(/g, '$1.deferred('))
}

process.chdir(root)
for (const path of ['dist', 'oclif.manifest.json']) rmSync(path, { recursive: true, force: true })
mkdirSync('dist')

// Dependencies are bundled too: finding and reading their hundreds of files was most of a small command's time.
const { metafile, outputFiles } = await build({
  ...bundleOptions,
  entryPoints: [
    { in: 'scripts/package/entry.js', out: 'main' },
    { in: 'scripts/binary/helpers.js', out: 'helpers' },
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
writeFileSync('dist/sandbox.js', SANDBOX)
writeFileSync('dist/THIRD-PARTY-LICENSES.txt', licenceNotices(Object.keys(metafile.inputs)))

// V8 would reuse its partial code for a file that has run, so this comes before the manifest.
mkdirSync(join('dist', CACHE))
for (const { path } of outputFiles) {
  writeFileSync(join('dist', CACHE, basename(path)), withChecksum(readFileSync(path), makeCodeCache(path)))
}
writeFileSync(join('dist', CACHE_STAMP), nodeBuild())

const manifest = await makeManifest()
const packages = describePackages(manifest)
writeFileSync('dist/commands.json', JSON.stringify(packages))
writeFileSync('dist/pod-files.json', JSON.stringify(podFiles(metafile.outputs, packages[0])))
// Last, since scripts/setup.js takes it as the sign of a whole build.
writeFileSync('oclif.manifest.json', JSON.stringify(manifest))
