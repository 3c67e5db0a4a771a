import { readdirSync, readFileSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { getAsset } from 'node:sea'
import { packageRoot } from './package-root.js'

const onDisk = packageRoot === undefined ? undefined : join(packageRoot, 'templates')

/** Reads a file by its path in the package. The single executable embeds them all. */
export function readPackageFile(path: string): string {
  return packageRoot === undefined ? getAsset(path, 'utf8') : readFileSync(join(packageRoot, path), 'utf8')
}

/** Reads a file by its path in templates/, such as "node/common.sh". */
export const readTemplate = (path: string): string => readPackageFile(`templates/${path}`)

/** The files in templates/, or in one of its folders, sorted, as paths for `readTemplate`. */
export function listTemplates(folder?: string): string[] {
  const all: string[] =
    onDisk === undefined
      ? JSON.parse(getAsset('templates.json', 'utf8'))
      : readdirSync(onDisk, { recursive: true, encoding: 'utf8' }).filter((path) =>
          statSync(join(onDisk, path)).isFile(),
        )
  return all.filter((path) => folder === undefined || path.startsWith(join(folder, '/'))).sort()
}
