import { existsSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { fileURLToPath } from 'node:url'

// Searched for, because the build places this module at any depth under dist/.
function findRoot(folder: string): string {
  return existsSync(join(folder, 'package.json')) || dirname(folder) === folder ? folder : findRoot(dirname(folder))
}

export const packageRoot = findRoot(dirname(fileURLToPath(import.meta.url)))
