import { X509Certificate } from 'node:crypto'
import { existsSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { connect } from 'node:tls'
import { onTestFinished } from 'vitest'
import { cluster, onNode } from './cluster.js'

/** Sandbox nodes that serve leaves of the folder's CA, or of `ca`. The first is a control plane. */
export async function servedCluster(count, ca = undefined) {
  const scene = await cluster(count)
  const { certlet, nodes } = scene
  if (ca) adopt(certlet, ca)
  // One at a time, so that the inventory's order is known.
  for (const node of nodes) await scene.join(node, node === scene.node ? '--role control-plane' : '')
  return { ...scene, oldCa: certlet.read('pki/kubelet-ca.crt'), oldKey: certlet.read('pki/kubelet-ca.key') }
}

export function adopt(certlet, { pem, key }) {
  rmSync(join(certlet.dir, 'pki/kubelet-ca.key'))
  writeFileSync(join(certlet.dir, 'pki/kubelet-ca.crt'), pem)
  writeFileSync(join(certlet.dir, 'pki/kubelet-ca.key'), key, { mode: 0o600 })
}

export const readOn = (node, file) => readFileSync(onNode(node, file), 'utf8')
export const apiBundle = (node) => readFileSync(join(node.root, 'etc/kubernetes/pki/kubelet-ca.crt'), 'utf8')
export const certificatesIn = (pem) =>
  pem.match(/-----BEGIN CERT[^-]*-----[^-]*-----END[^\n]*\n/g).map((block) => new X509Certificate(block))

export function stageOf({ dir }) {
  const path = join(dir, 'state/ca-rotation.json')
  return existsSync(path) ? JSON.parse(readFileSync(path, 'utf8')).rotation?.stage : undefined
}

/** Verifies a kubelet against `ca`: "ok", "away" if it is not listening, or OpenSSL's reason for rejecting it. */
export function dial({ kubeletPort: port }, ca) {
  return new Promise((resolve) => {
    const socket = connect({ host: '127.0.0.1', port, ca, rejectUnauthorized: false }, () => {
      resolve(socket.authorized ? 'ok' : String(socket.authorizationError))
      socket.destroy()
    })
    socket.on('error', () => resolve('away'))
    socket.on('close', () => resolve('away'))
  })
}

/**
 * Dials each kubelet whenever its process or the trusted CAs change, as nothing else can change the result.
 * The returned function stops that, and resolves to the distinct results.
 */
export function keepDialling(nodes, trusted) {
  const seen = new Set()
  let isRunning = true
  const loops = nodes.map(async (node) => {
    let dialled = ''
    for (; isRunning; await sleep(40)) {
      const ca = trusted()
      const state = readFileSync(join(node.root, 'run/kubelet.pid'), 'utf8') + ca
      if (state === dialled) continue
      const result = await dial(node, ca)
      if (result === 'away') continue
      seen.add(result)
      dialled = state
    }
  })
  const stop = async () => {
    isRunning = false
    await Promise.all(loops)
    return [...seen]
  }
  onTestFinished(stop)
  return stop
}
