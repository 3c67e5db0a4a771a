import { lstatSync, readFileSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import { expect, onTestFinished, vi } from 'vitest'
import { onNode } from './cluster.js'

export const inStore = (node, name) =>
  lstatSync(onNode(node, `certlet/${name}`), { throwIfNoEntry: false }) !== undefined

/**
 * The kubelet starts well on a pair for which `isBad` holds, and dies once the script that restarted it has ended. With
 * `always` it is started again, as by Restart=always. By default every pair is bad but the present one.
 */
export function dieAfterStart(node, { always = true, isBad = isNewPair(node) } = {}) {
  let starts = 0
  onTestFinished(() => void starts++)
  const die = async (start) => {
    do await sleep(500)
    while (start === starts && inStore(node, 'lock'))
    await sleep(500)
    if (start === starts) await (always ? node.restart() : node.stop()).catch(() => {})
  }
  node.atStart((pair, kubelet) => {
    starts++
    if (isBad(pair, kubelet)) void die(starts)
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
  const running = certlet.run(`${line} --settle 1h`)
  await vi.waitFor(() => expect([node.restarts, inStore(node, 'lock')]).toEqual([restarts + 1, false]), 60_000)
  running.kill('SIGKILL')
  await running
}
