import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdtempSync, readFileSync, realpathSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { buildSync } from 'esbuild'
import { onTestFinished } from 'vitest'
import { ClusterFolder } from '../../../src/core/folder/folder.js'

export function scratch() {
  const dir = realpathSync(mkdtempSync(join(tmpdir(), 'certlet-folder-')))
  onTestFinished(() => rmSync(dir, { recursive: true, force: true }))
  return dir
}

export function folderWith(content = 'version: 1\n', dir = scratch()) {
  writeFileSync(join(dir, 'certlet.yaml'), content)
  return ClusterFolder.open(dir)
}

export const read = (dir, name = 'certlet.yaml') => readFileSync(join(dir, name), 'utf8')

export const spec = (name, rest = {}) => ({ name, target: name, role: 'worker', via: 'ssh', extraSans: [], ...rest })

export const issued = (node, issuer = 'ca-1') => ({
  node,
  serial: '01',
  sans: [node],
  issuedAt: '2030-01-01T00:00:00.000Z',
  notAfter: '2031-01-01T00:00:00.000Z',
  issuer,
})

export function thrown(action) {
  try {
    action()
  } catch (error) {
    return error
  }
  throw new Error('nothing was thrown')
}

/** Compiles writer.ts, and returns a function that starts it as a process of its own. */
export function writers() {
  const outfile = join(scratch(), 'writer.cjs')
  const entry = fileURLToPath(new URL('writer.ts', import.meta.url))
  buildSync({ entryPoints: [entry], outfile, bundle: true, platform: 'node', logLevel: 'error' })
  return (...words) => {
    const child = spawn(process.execPath, [outfile, ...words], { stdio: ['pipe', 'pipe', 'inherit'] })
    onTestFinished(() => void child.kill('SIGKILL'))
    return { child, ready: once(child.stdout, 'data'), exit: once(child, 'exit').then(([code]) => code) }
  }
}
