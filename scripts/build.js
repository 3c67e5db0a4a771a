// Compiles the source into dist/ and lists the commands for oclif. `npm run typecheck` checks the types.
import { readdirSync, rmSync, writeFileSync } from 'node:fs'
import { fileURLToPath } from 'node:url'
import { Plugin } from '@oclif/core'
import { build } from 'esbuild'

const root = fileURLToPath(new URL('..', import.meta.url))
process.chdir(root)
rmSync('dist', { recursive: true, force: true })

const commands = readdirSync('commands', { recursive: true }).filter((path) => path.endsWith('.ts'))
await build({
  entryPoints: [
    { in: 'src/ui/main.ts', out: 'main' },
    ...commands.map((path) => ({ in: `commands/${path}`, out: `commands/${path.slice(0, -3)}` })),
  ],
  absWorkingDir: root,
  outdir: 'dist',
  chunkNames: 'chunks/[name]-[hash]',
  bundle: true,
  splitting: true,
  packages: 'external',
  platform: 'node',
  format: 'esm',
  target: 'node20',
  logLevel: 'warning',
})

// Without a manifest, oclif imports every command to run one.
const plugin = new Plugin({ root, type: 'core', ignoreManifest: true, errorOnManifestCreate: true })
await plugin.load()
writeFileSync('oclif.manifest.json', JSON.stringify(plugin.manifest))
