import { lstatSync, readFileSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import { expect, onTestFinished, vi } from 'vitest'
import { onNode } from './cluster.js'

export const inStore = (node, name) =>
  lstatSync(onNode(node, `certlet/${name}`), { throwIfNoEntry: false }) !== undefined

/**
 * Returns what to call at each start of the kubelet. If told that the start is doomed, the kubelet dies once the script that restarted it has
 * ended, and is started again as by Restart=always.
 */
export function crashLoop(node) {
  let starts = 0
  onTestFinished(() => void starts++)
  return async (doomed) => {
    const start = ++starts
    if (!doomed) return
    do await sleep(500)
    while (start === starts && inStore(node, 'lock'))
    await sleep(500)
    if (start === starts) await node.restart().catch(() => {})
  }
}

/** By default every pair is bad but the present one. */
export function dieAfterStart(node, { isBad = isNewPair(node) } = {}) {
  const started = crashLoop(node)
  node.atStart((pair, kubelet) => {
    // Without this flag, facts read between two starts would name the default port, not the recorded one.
    kubelet.args = [kubelet.args[0], `--port=${node.kubeletPort}`]
    void started(isBad(pair))
    return pair
  })
}

export function isNewPair(node) {
  const present = readFileSync(onNode(node, 'kubelet.crt'), 'utf8')
  return (pair) => pair?.cert !== present
}

/** Runs a command until the node's commit has ended, and kills it there, while the node settles. */
export async function killWhileSettling(certlet, line, node) {
  const { restarts } = node
  const running = certlet.start(`${line} --settle 1h`)
  await vi.waitFor(() => expect([node.restarts, inStore(node, 'lock')]).toEqual([restarts + 1, false]), 60_000)
  running.kill('SIGKILL')
  await running
}
