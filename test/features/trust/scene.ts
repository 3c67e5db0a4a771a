import { existsSync } from 'node:fs'
import { nodeObject, startApiServer } from '../../support/api-server.js'
import { cluster } from '../../support/cluster.js'
import { BUNDLE, manifestText, runApiServer } from '../../support/control-plane.js'
import { CONTROL_PLANE, FLAG } from '../../support/other-ca.js'

export const verifying = (text) => text.includes(`${FLAG}=/${BUNDLE}`)
export const outcomes = ({ apiServers }) => apiServers.map(({ outcome }) => outcome)

/** Makes an API server that verifies kubelets behave so. Returns a function that ends it. */
export function failWhenVerifying(plane, answer) {
  plane.answer = (text) => (verifying(text) ? answer : 'ok')
  return () => Object.assign(plane, { answer: () => 'ok' })
}

/** Bootstrapped control planes whose API servers have this manifest. */
export async function controlPlanes(count = 1, text = manifestText()) {
  const { nodes, certlet, join, box } = await cluster(count)
  await Promise.all(nodes.map((node) => join(node, '--role control-plane')))
  const objects = nodes.map(({ name, address }) => nodeObject(name, { InternalIP: address }, CONTROL_PLANE))
  const api = await startApiServer({ nodes: objects })
  const planes = nodes.map((node) => runApiServer(node, text))
  const kubeconfig = api.kubeconfig()
  return {
    ...{ api, box, certlet, kubeconfig, planes, node: nodes[0], plane: planes[0] },
    trust: (line) => certlet.json(`trust ${line} --kubeconfig ${kubeconfig}`),
    recorded: () => existsSync(`${certlet.dir}/state/trust.json`),
  }
}
