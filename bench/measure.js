// What the benchmarks share.
import { spawn, spawnSync } from 'node:child_process'
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { availableParallelism, cpus, loadavg } from 'node:os'
import { join } from 'node:path'
import { text } from 'node:stream/consumers'
import { fileURLToPath } from 'node:url'

export const entry = fileURLToPath(new URL('../bin/run.js', import.meta.url))

export function median(values) {
  const sorted = values.toSorted((a, b) => a - b)
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2
}

/** The wall time of one command, in milliseconds. */
export function time([command, ...args], options) {
  const started = performance.now()
  const { status, stderr } = spawnSync(command, args, { stdio: ['ignore', 'ignore', 'pipe'], ...options })
  if (status !== 0) throw new Error(`${command} ${args.join(' ')} exited ${status}: ${stderr}`)
  return performance.now() - started
}

const REPORT_USAGE =
  '--import=data:text/javascript,import fs from "node:fs";' +
  'process.on("exit",()=>fs.writeSync(3,JSON.stringify(process.resourceUsage())))'

/** Runs certlet in `home` without blocking, since sandbox nodes live in this process. `cpu` is certlet's own. */
export async function runCertlet(home, line, { env, status: expected = 0 } = {}) {
  const started = performance.now()
  const child = spawn(process.execPath, [REPORT_USAGE, entry, ...line.split(' ')], {
    cwd: home,
    env: { PATH: process.env.PATH, HOME: home, ...env },
    stdio: ['ignore', 'pipe', 'pipe', 'pipe'],
  })
  const [[status], stdout, stderr, usage] = await Promise.all([once(child, 'close'), ...child.stdio.slice(1).map(text)])
  const wall = performance.now() - started
  if (status !== expected) throw new Error(`certlet ${line} exited ${status}: ${(stdout + stderr).slice(-2000)}`)
  const { userCPUTime, systemCPUTime, maxRSS } = JSON.parse(usage)
  return { wall, cpu: (userCPUTime + systemCPUTime) / 1000, megabytes: maxRSS / 1024 }
}

/** Each command's median cost. They take turns, after a round to warm up, so that a change in load hits all alike. */
export function interleaved(commands, rounds, options, measure = (command) => ({ wall: time(command, options) })) {
  const samples = Array.from({ length: rounds + 1 }, () => commands.map((command) => measure(command, options))).slice(
    1,
  )
  const medianOf = (index, kind) => median(samples.map((round) => round[index][kind]))
  return commands.map((_, index) => ({ wall: medianOf(index, 'wall'), cpu: medianOf(index, 'cpu') }))
}

export function heading(title) {
  const machine = `${availableParallelism()} × ${cpus()[0]?.model}, load ${loadavg()[0].toFixed(1)}`
  console.log(`\n${title} (Node ${process.versions.node}, ${machine})`)
}

/** Prints one figure. A missed target makes the exit status 1. */
export function figure(label, value, target) {
  const verdict = target ? `target ${target.text}: ${target.met ? 'met' : 'MISSED'}` : ''
  console.log(`  ${label.padEnd(40)}${value.padEnd(32)}${verdict}`.trimEnd())
  if (target && !target.met) process.exitCode = 1
}

// Fields 16 and 17 of the line: the user and system time of children that were waited for, in hundredths of a second.
function childrenCpu() {
  const fields = readFileSync('/proc/self/stat', 'utf8').split(') ')[1].split(' ')
  return (Number(fields[13]) + Number(fields[14])) * 10
}

/** The wall and CPU time of one command and its children, in milliseconds. Linux only. */
export function cost(command, options) {
  const before = childrenCpu()
  return { wall: time(command, options), cpu: childrenCpu() - before }
}

export const seconds = (milliseconds) => `${(milliseconds / 1000).toFixed(2)} s`

/** Prints `ours / theirs` against the most that it may be. */
export function ratio(label, ours, theirs, most) {
  const target = most && { text: `≤ ${most}×`, met: ours / theirs <= most }
  figure(label, `${(ours / theirs).toFixed(2)}× (${seconds(ours)} / ${seconds(theirs)})`, target)
}

/** The most memory that a running process has had. Linux only. */
export const peakMegabytes = (pid) =>
  Number(/VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))[1]) / 1024

/** The exports of these modules, named from src/, by way of a bundle in the folder `scratch`. */
export async function loadSource(modules, scratch) {
  const { build } = await import('esbuild')
  const contents = modules.map((name) => `export * from './${name}.ts'`).join('\n')
  const [resolveDir, outfile] = [fileURLToPath(new URL('../src', import.meta.url)), join(scratch, 'source.cjs')]
  await build({ stdin: { contents, resolveDir }, bundle: true, platform: 'node', outfile, logLevel: 'error' })
  return (await import(outfile)).default
}
