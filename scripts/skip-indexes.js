// An esbuild plugin that points each import of a feature's index.ts at the files behind it. esbuild splits the bundle by
// file, so a command would otherwise load all of every feature that it uses, which doubles its start-up.
import { readFileSync } from 'node:fs'
import { dirname, resolve } from 'node:path'

const IMPORT = /^import \{([^}]*)\} from '(\.[^']*)\/index\.js'$/gm
const EXPORT = /^export \{([^}]*)\} from '([^']*)'$/gm

const valuesIn = (list) =>
  list
    .split(',')
    .map((name) => name.trim())
    .filter((name) => name !== '' && !name.startsWith('type '))

function directImports(importer, names, folder) {
  const index = readFileSync(resolve(dirname(importer), folder, 'index.ts'), 'utf8')
  const files = new Map(
    [...index.matchAll(EXPORT)].flatMap(([, list, file]) => valuesIn(list).map((name) => [name, file])),
  )
  return valuesIn(names)
    .map((name) => `import { ${name} } from '${folder}/${files.get(name.split(' ')[0]) ?? 'index.js'}'`)
    .join('\n')
}

export const skipIndexes = {
  name: 'skip-indexes',
  setup(bundler) {
    bundler.onLoad({ filter: /\.ts$/, namespace: 'file' }, ({ path }) => ({
      contents: readFileSync(path, 'utf8').replace(IMPORT, (_, names, folder) => directImports(path, names, folder)),
      loader: 'ts',
    }))
  },
}
