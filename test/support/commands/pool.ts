import { fork } from 'node:child_process'
import { randomUUID } from 'node:crypto'
import { once } from 'node:events'
import { existsSync, readFileSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { PassThrough } from 'node:stream'

const END_MARK = randomUUID()
const END_BYTES = Buffer.from(`\0${END_MARK}`)

/** The most recently used comes first, as its code is the best compiled. */
let idle = []

/**
 * Runs a command line in an idle worker, or in a new one if all are busy. The result is the part of execa's that tests
 * use: a promise with `pid`, `stdout`, `stderr` and `kill`. A worker that was sent a signal, or exited, is not reused.
 */
export function runInWorker(args, { cwd, env }) {
  const ready = Promise.all(args.includes('--resume') ? endJournalOwners(cwd) : [])
  const worker = idle.pop() ?? startWorker()
  const [stdout, stderr] = [worker.stdout, worker.stderr].map(readOutput)
  let isRunning = true
  ready.then(() => worker.send({ args, cwd, env }, () => {}))

  const result = Promise.all([exitOf(worker), stdout.text, stderr.text]).then(([exit, stdout, stderr]) => {
    isRunning = false
    if (env.CERTLET_SANDBOX_ROOT && !exit.hasExited) endLease(env.CERTLET_SANDBOX_ROOT, worker.pid)
    if (worker.connected && worker.killed) worker.disconnect()
    else if (worker.connected && !exit.hasExited) idle.push(worker)
    const { exitCode, signal } = exit
    return { exitCode, signal, failed: exitCode !== 0, stdout, stderr }
  })
  const kill = (signal) => isRunning && worker.kill(signal)
  return Object.assign(result, { pid: worker.pid, stdout: stdout.stream, stderr: stderr.stream, kill })
}

/** The journal names the process that began a run, and certlet resumes the run only once that process has ended. */
function endJournalOwners(dir) {
  const path = join(dir, 'state/journal.jsonl')
  const journal = existsSync(path) ? readFileSync(path, 'utf8') : ''
  const owners = idle.filter(({ pid }) => journal.includes(`"pid":${pid},`))
  idle = idle.filter((worker) => !owners.includes(worker))
  return owners.map((worker) => worker.kill('SIGKILL') && once(worker, 'exit'))
}

/** A command that runs on a node holds that node's lease for as long as its process lives, and a worker lives on. */
function endLease(root, pid) {
  const path = join(root, 'var/lib/kubelet/pki/certlet/lease')
  if (existsSync(path) && readFileSync(path, 'utf8').includes(` ${pid}:`)) rmSync(path)
}

function startWorker() {
  const options = { env: {}, execArgv: [], stdio: ['ignore', 'pipe', 'pipe', 'ipc'] }
  return fork(new URL('worker.js', import.meta.url), [END_MARK], options)
}

async function exitOf(worker) {
  const settled = new AbortController()
  const [finished, exited] = ['message', 'exit'].map((event) => once(worker, event, { signal: settled.signal }))
  return Promise.race([
    finished.then(([exitCode]) => ({ exitCode })),
    exited.then(([code, signal]) => ({ exitCode: code ?? undefined, signal: signal ?? undefined, hasExited: true })),
  ]).finally(() => settled.abort(null))
}

/** One command's share of a worker's pipe: up to the end mark, or to the pipe's end. */
function readOutput(pipe) {
  const stream = new PassThrough()
  const chunks = []
  let held = Buffer.alloc(0)
  const text = new Promise((resolve) => {
    const end = () => {
      pipe.off('data', read).off('close', end)
      stream.end()
      resolve(
        Buffer.concat(chunks)
          .toString()
          .replace(/\r?\n$/, ''),
      )
    }
    const read = (chunk) => {
      const bytes = Buffer.concat([held, chunk])
      // The mark may be split over two chunks.
      const tail = bytes.subarray(Math.max(0, bytes.lastIndexOf(0)))
      held = END_BYTES.subarray(0, tail.length).equals(tail) ? tail : Buffer.alloc(0)
      chunks.push(bytes.subarray(0, bytes.length - held.length))
      stream.write(chunks.at(-1))
      if (held.length === END_BYTES.length) end()
    }
    pipe.on('data', read).on('close', end)
  })
  return { stream, text }
}
