import { createHash } from 'node:crypto'
import { existsSync, mkdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { execa } from 'execa'

const checkout = fileURLToPath(new URL('../..', import.meta.url))

/**
 * Builds a commit of this repository in .cache/, and returns the path of its executable. It needs no network, as it
 * uses this checkout's node_modules. So a package that only the commit needs stays in devDependencies.
 */
export async function buildCommit(commit) {
  const folder = join(checkout, '.cache', commit)
  const [executable, stamp] = ['bin/run.js', 'built-with'].map((path) => join(folder, path))
  const lockDigest = createHash('sha256')
    .update(readFileSync(join(checkout, 'package-lock.json')))
    .digest('hex')
  if (existsSync(stamp) && readFileSync(stamp, 'utf8') === lockDigest) return executable

  const archive = await execa('git', ['archive', commit], {
    cwd: checkout,
    encoding: 'buffer',
    stripFinalNewline: false,
    reject: false,
  })
  if (archive.failed) {
    const cause = `the upgrade test needs commit ${commit}, and git cannot read it: ${Buffer.from(archive.stderr ?? '')}`
    throw new Error(`${cause}In a shallow clone, run: git fetch --unshallow`)
  }
  rmSync(folder, { recursive: true, force: true })
  mkdirSync(folder, { recursive: true })
  await execa('tar', ['-xf', '-'], { cwd: folder, input: archive.stdout })
  symlinkSync(join(checkout, 'node_modules'), join(folder, 'node_modules'))
  await execa(process.execPath, ['scripts/build.js'], { cwd: folder })
  writeFileSync(stamp, lockDigest)
  return executable
}
