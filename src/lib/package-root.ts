import { existsSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { isSea } from 'node:sea'

// Searched for, because this module runs from src/, from dist/ and from the tests' bundle.
function findRoot(folder: string): string {
  return existsSync(join(folder, 'package.json')) || dirname(folder) === folder ? folder : findRoot(dirname(folder))
}

/** Undefined in the single executable, which embeds its files and must not read a package that lies nearby. */
export const packageRoot = isSea() ? undefined : findRoot(import.meta.dirname)

/** The command line that starts this same certlet. */
export const ownCommand: readonly [program: string, ...args: string[]] =
  packageRoot === undefined ? [process.execPath] : [process.execPath, join(packageRoot, 'bin', 'run.js')]
