import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { execa } from 'execa'

const root = fileURLToPath(new URL('../..', import.meta.url))

/** The single executable's path. It is built if it is missing or older than dist/; a second caller waits for the first. */
export async function binary(): Promise<string> {
  const script = join(root, 'scripts/binary/build.js')
  await execa('flock', [script, process.execPath, script, '--if-needed'])
  return join(root, 'build/certlet')
}
