// What `certlet setup` puts into its pods: the services, without the other commands.
import { readdirSync } from 'node:fs'

const COMMANDS = ['serve:signer', 'serve:renewer']

/** The files to copy, and those that the pods get in a shorter form. `outputs` are from esbuild's metafile. */
export function podFiles(outputs, { pjson, manifest }) {
  const commands = Object.entries(manifest.commands)
    .filter(([id]) => COMMANDS.includes(id))
    .sort(([one], [other]) => (one < other ? -1 : 1))
  const chunks = new Set(['dist/main.js', ...commands.map(([, { relativePath }]) => relativePath.join('/'))])
  for (const chunk of chunks) {
    for (const { path, external } of outputs[chunk].imports) if (!external) chunks.add(path)
  }
  const { name, version, type, oclif } = pjson
  return {
    copied: [...readdirSync('bin').map((file) => `bin/${file}`), ...chunks].sort(),
    written: {
      'package.json': JSON.stringify({ name, version, type, oclif: { ...oclif, plugins: [] } }),
      'oclif.manifest.json': JSON.stringify({ version, commands: Object.fromEntries(commands) }),
    },
    version,
  }
}
