// What `certlet setup` puts into its pods: the services, without the other commands. A service starts once, and its
// image has another Node, so the code cache stays out.
import { readdirSync } from 'node:fs'
import { join } from 'node:path'
import { commandFile } from './command-file.js'

const COMMANDS = ['serve:renewer', 'serve:signer']

/** The files to copy, and those that the pods get in a shorter form. `outputs` are from esbuild's metafile. */
export function podFiles(outputs, { pjson, commands }) {
  const chunks = new Set(['dist/main.cjs', ...COMMANDS.map((id) => join('dist', commandFile(id)))])
  for (const chunk of chunks) {
    for (const { path, external } of outputs[chunk].imports) if (!external) chunks.add(path)
  }
  const { name, version } = pjson
  return {
    copied: [...readdirSync('bin').map((file) => `bin/${file}`), ...chunks].sort(),
    written: {
      'package.json': JSON.stringify({ name, version }),
      'dist/commands.json': JSON.stringify([{ pjson, commands: commands.filter(({ id }) => COMMANDS.includes(id)) }]),
    },
    version,
  }
}
