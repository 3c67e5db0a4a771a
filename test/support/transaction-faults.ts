// Strikes a command at the steps of its transaction, and checks what the node and the report say afterwards.
// By default each fault meets one scenario of a change at one step, both chosen by CERTLET_FAULT_SEED.
// With CERTLET_FAULTS=each, as in CI, it meets every scenario. With CERTLET_FAULTS=all, it does so at every step.
import { createHash } from 'node:crypto'
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, test, vi } from 'vitest'

const STAND_IN = readFileSync(new URL('transaction-faults.sh', import.meta.url), 'utf8')
const SEED = process.env.CERTLET_FAULT_SEED ?? '1'
const IS_EXHAUSTIVE = process.env.CERTLET_FAULTS === 'all'
const IS_EVERY_SCENARIO = IS_EXHAUSTIVE || process.env.CERTLET_FAULTS === 'each'
const MAX_STEPS = 120
const IN_DOUBT = /undo-unproven|stuck|backup-left|bad-reply|connection-lost|timeout|unexpected/
const FAULTS = {
  script: 'the script is killed',
  connection: 'the connection drops',
  certlet: 'certlet is killed',
  disk: 'the disk fills',
}

const seededBy = (text) => createHash('sha256').update(`${SEED} ${text}`).digest().readUInt32BE()
const until = (condition) => vi.waitUntil(condition, { timeout: 120_000, interval: 10 })

/**
 * Declares the tests for one kind of change. `makeScene` runs inside each test, and returns:
 * - `node`, `certlet`, and `line`, a command line that makes the change on that node;
 * - `observe()`, which gives `{ files, running }`. Each is "old" or "new", or else says what is wrong. `running` is
 *   what the service was started with;
 * - optionally `atEveryStep()`, which checks what must hold even in the middle of the change; `afterRun()`, for what
 *   must hold whenever certlet has ended by itself; and `isOneWay`, if the old files must never be put back.
 * Each of `failures` makes the new files fail in one way, given the scene, and returns a function that ends the failure.
 * Give one that the node notices and one that only the proof does, so that both reverts are struck. Neither should need a timeout.
 */
export function testUnderFaults(makeScene, failures = {}) {
  const scenarios = [['a change that works', undefined], ...Object.entries(failures)]
  const offset = seededBy(Object.keys(failures).join())
  for (const [position, [scenario, failure]] of scenarios.entries()) {
    // The faults are dealt out in turn, so that every scenario gets at least one.
    const faults = Object.entries(FAULTS).filter(
      (_, turn, all) => IS_EVERY_SCENARIO || (turn + offset + position) % Math.min(scenarios.length, all.length) === 0,
    )
    describe(scenario, () => {
      let undisturbed: ReturnType<typeof runUndisturbed> | undefined
      for (const [fault, title] of faults) {
        const seeded = seededBy(`${scenario} ${fault}`)
        for (const index of IS_EXHAUSTIVE ? Array(MAX_STEPS).keys() : [seeded]) {
          test(`${title} at ${IS_EXHAUSTIVE ? `step ${index + 1}` : `a step of seed ${SEED}`}`, async ({ skip }) => {
            undisturbed ??= runUndisturbed(await makeScene(), failure)
            const { steps, errorCode } = await undisturbed
            skip(IS_EXHAUSTIVE && index >= steps.length)
            await runStruck(await makeScene(), failure, { fault, step: (index % steps.length) + 1, errorCode })
          })
        }
      }
    })
  }
}

/**
 * Puts the stand-in shell on a node. `strike(fault, step)` arms it. For "connection" and "certlet", the script then
 * waits at that step until `atStep` has run its action.
 */
export function injectFaults(node) {
  const path = (name) => join(node.root, 'faults', name)
  const lines = (name) => (existsSync(path(name)) ? readFileSync(path(name), 'utf8').split('\n').slice(0, -1) : [])
  const strike = (fault, step) => {
    rmSync(path(''), { recursive: true, force: true })
    mkdirSync(path(''))
    writeFileSync(path('countdown'), `${step} ${fault}\n`)
  }
  let connection: { destroy(): void } | undefined
  node.sshd.on('command', (_command, _channel, socket) => (connection = socket))
  node.standIn('sh', STAND_IN)
  strike('none', 0)
  return {
    strike,
    steps: () => lines('steps').map((step) => step.replaceAll(node.root, '')),
    wasReached: () => existsSync(path('reached')),
    dropConnection: () => connection?.destroy(),
    async atStep(action) {
      await until(() => existsSync(path('reached')))
      await action()
      writeFileSync(path('struck'), '')
    },
    scriptsEnded: () => until(() => !lines('scripts').some(isRunning)),
  }
}

function isRunning(pid) {
  try {
    return process.kill(Number(pid), 0)
  } catch {
    return false
  }
}

function errorCodeOf({ stdout }) {
  const report = JSON.parse(stdout)
  return (report.error ?? report.nodes?.find(({ error }) => error)?.error)?.code
}

const both = (state) => ({ files: state, running: state })

async function runUndisturbed(scene, failure) {
  const faults = injectFaults(scene.node)
  expect(await scene.observe()).toEqual(both('old'))
  await failure?.(scene)
  const result = await scene.certlet.run(`${scene.line} --json`)
  expect([result.exitCode, await scene.observe()], result.stdout).toEqual(failure ? [1, both('old')] : [0, both('new')])
  const steps = faults.steps()
  expect(steps.filter((step) => step.startsWith('mv ')).length, 'the files were switched').toBeGreaterThan(0)
  expect(steps.length).toBeLessThanOrEqual(MAX_STEPS)
  return { steps, errorCode: errorCodeOf(result) }
}

async function runStruck(scene, failure, { fault, step, errorCode }) {
  const { node, certlet, line, observe } = scene
  const faults = injectFaults(node)
  const repair = await failure?.(scene)
  faults.strike(fault, step)
  const running = (fault === 'certlet' ? certlet.start : certlet.run)(`${line} --json`)
  if (fault === 'connection' || fault === 'certlet') {
    await faults.atStep(async () => {
      scene.atEveryStep?.()
      if (fault === 'connection') return faults.dropConnection()
      running.kill('SIGKILL')
      await running
    })
  }
  const result = await running
  await faults.scriptsEnded()
  const state = await observe()
  const story = `${FAULTS[fault]} at step ${step} of:\n${faults.steps().join('\n')}\n${result.stdout}`
  expect(faults.wasReached(), story).toBe(true)

  if (fault === 'certlet') {
    expect([both('old'), both('new')], story).toContainEqual(state)
  } else {
    const isKept = scene.isOneWay && faults.steps().some((one) => /^mv .*certlet-new/.test(one))
    expect(state, story).toEqual(both(result.exitCode === 0 || isKept ? 'new' : 'old'))
    scene.afterRun?.(story)
    if (failure) expect(result.exitCode, story).toBe(1)
    // A lost connection changes nothing about the outcome, and no single fault leaves a node in doubt.
    if (fault === 'connection') expect(errorCodeOf(result), story).toBe(errorCode)
    else if (failure) expect(errorCodeOf(result), story).not.toMatch(IN_DOUBT)
    else expect([undefined, 'not-proven', 'cannot-write'], story).toContain(errorCodeOf(result))
  }

  faults.strike('none', 0)
  await repair?.()
  // A failing change that nobody proved may take one run to revert.
  if (fault === 'certlet' && failure && state.files === 'new') await certlet.run(line)
  const again = await certlet.run(`${line} --json`)
  expect([again.exitCode, await observe()], `${story}\nand then: ${again.stdout}`).toEqual([0, both('new')])
  scene.afterRun?.(story)
  const leftovers = ['etc', 'var']
    .flatMap((folder) => readdirSync(join(node.root, folder), { recursive: true }))
    .filter((path) => /certlet-(old|new)|certlet\/lock/.test(path))
  expect(leftovers, story).toEqual([])
}
