import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { scratch } from '../../support/cli.js'
import { cluster } from '../../support/cluster.js'

/** Runs `node import` on a file with this text. */
export function importText(certlet, text, flags = '') {
  const file = join(scratch(), 'hosts')
  writeFileSync(file, text)
  return certlet.json(`node import ${file} ${flags}`.trim())
}

/** The same, and it must succeed. */
export async function importOk(certlet, text, flags = '') {
  const result = await importText(certlet, text, flags)
  if (result.exitCode !== 0) throw new Error(`node import exited ${result.exitCode}: ${result.stderr}`)
  return result
}

export const prune = (certlet, text = 'other\n', flags = '') => importOk(certlet, text, `--prune ${flags}`)

/** Sandbox nodes, of which the first is bootstrapped as a control plane. */
export async function controlPlane(count = 1) {
  const scene = await cluster(count)
  await scene.join(scene.node, '--role control-plane')
  return scene
}
