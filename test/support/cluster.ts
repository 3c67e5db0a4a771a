import { createPrivateKey, X509Certificate } from 'node:crypto'
import { existsSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { onTestFinished } from 'vitest'
import { initialised } from './cli.js'
import { startSandbox } from './sandbox.js'

/** Sandbox nodes and a cluster folder with a CA. `join` bootstraps a node; `joined` does so for all. */
export async function cluster(count = 1, { joined = false } = {}) {
  const box = await startSandbox(count)
  onTestFinished(() => box.close())
  const certlet = await initialised({ env: { HOME: box.home } })
  const line = (node, flags = '') => `node bootstrap ${node.name} --kubelet-port ${node.kubeletPort} ${flags}`.trim()
  const join = (node, flags) => certlet.ok(line(node, flags))
  // One at a time, as each concurrent command needs a worker process of its own.
  if (joined) for (const node of box.nodes) await join(node)
  return { box, nodes: box.nodes, node: box.nodes[0], certlet, line, join }
}

export const onNode = (node, file) => join(node.pkiDir, file)
export const nodeHas = (node, file) => existsSync(onNode(node, file))
export const installed = (node) => new X509Certificate(readFileSync(onNode(node, 'kubelet.crt')))
export const serial = async (node) => (await node.served())?.serialNumber
export const pairMatches = (node) =>
  installed(node).checkPrivateKey(createPrivateKey(readFileSync(onNode(node, 'kubelet.key'))))

export const outcomes = ({ nodes }) => nodes.map(({ outcome }) => outcome)
export const statuses = async (certlet) => (await certlet.json('certs status')).nodes.map(({ status }) => status)

export function setSettings(certlet, yaml) {
  const text = certlet.read('certlet.yaml').replace(/^settings:.*\n( .*\n)*/m, `settings: ${yaml}\n`)
  writeFileSync(join(certlet.dir, 'certlet.yaml'), text)
}
