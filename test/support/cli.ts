import {
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  rmSync,
  statSync,
  writeFileSync,
} from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { execa } from 'execa'
import { onTestFinished, TestRunner } from 'vitest'
import { runInWorker } from './commands/pool.js'

export const entry = fileURLToPath(new URL('../../bin/run.js', import.meta.url))

const quickEntry = fileURLToPath(new URL('commands/load.cjs', import.meta.url))

/** Node, OpenSSL, bin/run.js or a module's top level reads these, so a warm worker would miss them. */
const READ_AT_START = /^(NODE_.*|OPENSSL_.*|SSL_CERT_.*|DEBUG|(NO|FORCE)_COLOR|KUBERNETES_SERVICE_HOST)$/

const isReadAtStart = (env) => Object.keys(env).some((name) => READ_AT_START.test(name))

/** A service ends its process, which would waste a warm worker. */
const suitsWorker = (args, env, options) =>
  !['serve', 'demo'].includes(args[0]) && Object.keys(options).length === 0 && !isReadAtStart(env)

const scratches = []

export function removeScratches() {
  for (const dir of scratches.splice(0)) rmSync(dir, { recursive: true, force: true })
}

/** A folder that is removed when the test file ends. */
export function scratch() {
  scratches.push(mkdtempSync(join(tmpdir(), 'certlet-')))
  return scratches.at(-1)
}

/** Every file and link under a folder, to show that nothing changed. */
export function snapshot(dir) {
  const entries = readdirSync(dir, { withFileTypes: true }).map((item) => {
    const path = join(dir, item.name)
    if (item.isSymbolicLink()) return [item.name, `-> ${readlinkSync(path)}`]
    return [item.name, item.isDirectory() ? snapshot(path) : readFileSync(path, 'utf8')]
  })
  return Object.fromEntries(entries)
}

/**
 * The built CLI, in a cluster folder of its own and with none of the caller's settings.
 * A command line is an array, or a string that is split at spaces. HOME is a scratch folder, or in a lab the lab's.
 *
 * `run`, `json` and `ok` use a warm worker process; a service, or a command with execa's options (such as `input`), gets
 * a process of its own. Both load a precompiled bundle of the source. The real bin/run.js runs in a lab, and when given
 * a variable that is read only at start. `executable` names a bin/run.js to run every command with.
 */
export function cli({ dir = scratch(), env: shared = {}, executable = undefined } = {}) {
  const { PATH, LAB, TMPDIR } = process.env
  const base = { PATH, LAB, TMPDIR, HOME: LAB ? process.env.HOME : scratch(), CERTLET_SETTLE: '0', ...shared }
  const words = (line) => (Array.isArray(line) ? line : line.split(' '))

  const programFor = (env) => executable ?? (LAB || isReadAtStart(env) ? entry : quickEntry)

  /** Starts a process of its own. Use it for a command that the test will kill. `options` are execa's. */
  const start = (line, env = {}, options = {}) =>
    execa(process.execPath, [programFor({ ...base, ...env }), ...words(line)], {
      cwd: dir,
      env: { ...base, ...env },
      extendEnv: false,
      reject: false,
      ...('input' in options ? {} : { stdin: 'ignore' }),
      ...options,
    })

  /** The running command; await it for exitCode, stdout and stderr. */
  const run = (line, variables = {}, options = {}) => {
    const [args, env] = [words(line), { ...base, ...variables }]
    const inWorker = !executable && !LAB && suitsWorker(args, env, options)
    return inWorker ? runInWorker(args, { cwd: dir, env }) : start(args, variables, options)
  }

  /** The --json document's fields, with exitCode and stderr beside them. */
  const json = async (line, env, options) => {
    const { exitCode, stdout, stderr } = await run([...words(line), '--json'], env, options)
    if (stdout === '') throw new Error(`certlet ${line} printed no JSON and exited ${exitCode}: ${stderr}`)
    return { ...JSON.parse(stdout), exitCode, stderr }
  }

  const ok = async (line, env, options) => {
    const result = await json(line, env, options)
    if (result.exitCode !== 0) throw new Error(`certlet ${line} exited ${result.exitCode}: ${result.stderr}`)
    return result
  }

  const read = (path) => readFileSync(join(dir, path), 'utf8')
  return { dir, env: base, start, run, json, ok, read }
}

/** What `pki init` has written in earlier tests. Each is lent to one folder at a time, so a test's CAs all differ. */
const idleTemplates = []

/** The same, after `pki init`. */
export async function initialised(options) {
  const certlet = cli(options)
  const isPlain = !process.env.LAB && !options?.dir && Object.keys(options?.env ?? {}).every((name) => name === 'HOME')
  const canShare = isPlain && TestRunner.getCurrentTest() !== undefined
  const template = canShare ? idleTemplates.pop() : undefined
  if (template) writeFolder(certlet.dir, template)
  else await certlet.ok('pki init')
  if (canShare) {
    const entries = template ?? readFolder(certlet.dir)
    onTestFinished(() => void idleTemplates.push(entries))
  }
  return certlet
}

function readFolder(dir) {
  return readdirSync(dir, { recursive: true }).map((path) => {
    const stats = statSync(join(dir, path))
    return { path, mode: stats.mode, content: stats.isFile() ? readFileSync(join(dir, path)) : undefined }
  })
}

function writeFolder(dir, entries) {
  for (const { path, mode, content } of entries) {
    if (content) writeFileSync(join(dir, path), content, { mode })
    else mkdirSync(join(dir, path), { mode })
  }
}
