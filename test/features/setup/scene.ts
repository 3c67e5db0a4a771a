import { existsSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { nodeObject, startApiServer } from '../../support/api-server.js'
import { snapshot } from '../../support/cli.js'
import { cluster } from '../../support/cluster.js'
import { manifestText, runApiServer } from '../../support/control-plane.js'
import { tlsBootstrapKubelet } from '../../support/tls-bootstrap-kubelet.js'
import { readyControlPlane, runWorkloads } from '../../support/workloads.js'

export const SECRET = '/api/v1/namespaces/certlet-system/secrets/certlet-ca'
export const KUBELET_CONFIG = '/api/v1/namespaces/kube-system/configmaps/kubelet-config'
export const idsOf = ({ steps }) => steps.map(({ id }) => id)

/** A stock API with one control plane, whose kubelet is on loopback. */
export async function stockApi(name = 'node-1') {
  const controlPlane = readyControlPlane(name)
  controlPlane.status.addresses = nodeObject(name, { InternalIP: '127.0.0.1' }).status.addresses
  const metadata = { name: 'kubelet-config', namespace: 'kube-system' }
  const objects = { [KUBELET_CONFIG]: { metadata, data: { kubelet: 'kind: KubeletConfiguration\n' } } }
  const api = await startApiServer({ nodes: [controlPlane], objects })
  api.intercept = (request) => runWorkloads(api, request)
  return api
}

/** Has a sandbox node's kubelet request certificates, which the CA in `dir` signs. */
export function requestsFrom(node, dir) {
  return Object.assign(tlsBootstrapKubelet(node), { dir, sans: `DNS:${node.name},IP:127.0.0.1` })
}

/** A folder with a CA and an entry, since only an entry can name a sandbox kubelet's port. Nothing else is done. */
export async function stockCluster(...apiServerFlags) {
  const { node, certlet, box } = await cluster(1)
  const entry = { name: node.name, kubeletPort: node.kubeletPort }
  writeFileSync(join(certlet.dir, 'certlet.yaml'), JSON.stringify({ version: 1, nodes: [entry] }))
  const api = await stockApi()
  const signer = requestsFrom(node, certlet.dir)
  const plane = runApiServer(node, manifestText(...apiServerFlags))
  // An API server is not changed under a kubelet that has just started, and setup has just restarted it.
  node.sshd.on('command', () => node.restarts > 0 && existsSync(signer.current) && plane.ageKubelet())
  const kube = `--kubeconfig ${api.kubeconfig()}`
  return {
    ...{ api, box, certlet, kube, node, plane, signer },
    setup: (flags = '', env = {}) => certlet.json(`setup ${kube} ${flags}`.trim(), env),
    /** All that setup could change. */
    state: () =>
      structuredClone([snapshot(certlet.dir), api.objects, snapshot(node.pkiDir), node.restarts, plane.starts]),
  }
}
