import { readdirSync, readFileSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { getAsset } from 'node:sea'
import { packageRoot } from './package-root.js'

const onDisk = packageRoot === undefined ? undefined : join(packageRoot, 'templates')

/** Reads a file by its path in templates/, such as "node/common.sh". The single executable embeds them all. */
export function readTemplate(path: string): string {
  return onDisk === undefined ? getAsset(`templates/${path}`, 'utf8') : readFileSync(join(onDisk, path), 'utf8')
}

/** The files in a folder of templates/ and below it, sorted, as paths for `readTemplate`. */
export function listTemplates(folder: string): string[] {
  const all: string[] =
    onDisk === undefined
      ? JSON.parse(getAsset('templates.json', 'utf8'))
      : readdirSync(onDisk, { recursive: true, encoding: 'utf8' }).filter((path) =>
          statSync(join(onDisk, path)).isFile(),
        )
  return all.filter((path) => path.startsWith(join(folder, '/'))).sort()
}
