import { join } from 'node:path'
import { agentOn } from './agent.js'
import { cluster } from './cluster.js'
import { startEnrollment } from './service.js'

/** Sandbox nodes, of which the first has enrolled through the real service and agent. The others are not recorded. */
export async function enrolledCluster(count = 1) {
  const scene = await cluster(count)
  const { certlet, node } = scene
  const bundle = join(certlet.dir, 'pki/kubelet-ca.crt')
  const [{ url, logs }, { token }] = await Promise.all([
    startEnrollment(certlet),
    certlet.ok(`token create ${node.name}`),
  ])
  await certlet.ok(`node edit ${node.name} --target 127.0.0.1 --kubelet-port ${node.kubeletPort}`)
  const agent = agentOn(node)
  const enrolled = await agent.enrollWithToken(url, bundle, token)
  if (enrolled.exitCode !== 0) throw new Error(`agent enroll failed: ${enrolled.stderr}`)
  return { ...scene, agent, bundle, logs }
}
