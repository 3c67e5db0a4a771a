// What the benchmarks share.
import { spawnSync } from 'node:child_process'
import { availableParallelism, cpus, loadavg } from 'node:os'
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

/** Each command's median time. They take turns, after a round to warm up, so that a change in load hits all alike. */
export function interleaved(commands, rounds, options) {
  const samples = Array.from({ length: rounds + 1 }, () => commands.map((command) => time(command, options))).slice(1)
  return commands.map((_, index) => median(samples.map((round) => round[index])))
}

export function heading(title) {
  const machine = `${availableParallelism()} × ${cpus()[0]?.model}, load ${loadavg()[0].toFixed(1)}`
  console.log(`\n${title} (Node ${process.versions.node}, ${machine})`)
}

/** Prints one figure. A missed target makes the exit status 1. */
export function figure(label, value, target) {
  const verdict = target ? `target ${target.text}: ${target.met ? 'met' : 'MISSED'}` : ''
  console.log(`  ${label.padEnd(36)}${value.padEnd(20)}${verdict}`.trimEnd())
  if (target && !target.met) process.exitCode = 1
}
