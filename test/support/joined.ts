import { randomUUID } from 'node:crypto'
import { cpSync, mkdirSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { base64, clusterPki, kubeconfigText, nodeObject } from './api-server.js'
import { cli } from './cli.js'

/** Gives a sandbox node the kubelet.conf of a cluster with this CA, and returns the Node that its kubelet would write. */
export function joinCluster(node, caPem = clusterPki().ca.pem) {
  const bootID = randomUUID()
  const server = { server: 'https://api.invalid:6443', 'certificate-authority-data': base64(caPem) }
  const files = {
    'etc/kubernetes/kubelet.conf': kubeconfigText(server, {}),
    'proc/sys/kernel/random/boot_id': `${bootID}\n`,
  }
  for (const [file, text] of Object.entries(files)) {
    mkdirSync(dirname(join(node.root, file)), { recursive: true })
    writeFileSync(join(node.root, file), text)
  }
  const object = nodeObject(node.name, { InternalIP: node.address })
  return { ...object, status: { ...object.status, nodeInfo: { bootID } } }
}

/** A second checkout: a copy of the folder as it is now. */
export function checkoutOf(certlet) {
  const copy = cli({ env: certlet.env })
  cpSync(certlet.dir, copy.dir, { recursive: true })
  return copy
}
