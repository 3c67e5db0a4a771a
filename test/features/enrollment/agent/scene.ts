import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { onTestFinished } from 'vitest'
import { agentOn } from '../../../support/agent.js'
import { initialised, scratch } from '../../../support/cli.js'
import { startSandbox } from '../../../support/sandbox.js'
import { startEnrollment } from '../../../support/service.js'

/** A real service, and a sandbox node with a token. */
export async function scene() {
  const [box, certlet] = await Promise.all([startSandbox(), initialised()])
  onTestFinished(box.close)
  const [node] = box.nodes
  const entry = `{ name: node-1, target: 127.0.0.1, kubeletPort: ${node.kubeletPort} }`
  writeFileSync(join(certlet.dir, 'certlet.yaml'), `version: 1\nnodes:\n  - ${entry}\n`)
  const tokenFile = join(scratch(), 'token')
  const newToken = async () => writeFileSync(tokenFile, (await certlet.run('token create node-1')).stdout)
  const [service] = await Promise.all([startEnrollment(certlet), newToken()])
  const agent = agentOn(node)
  const line = ['--server', service.url, '--ca-pin', service.pins[0], '--token-file', tokenFile]
  return {
    ...{ node, certlet, service, agent, line, tokenFile, newToken },
    enroll: (...flags) => agent.enroll([...line, ...flags]),
    ca: () => certlet.read('pki/kubelet-ca.crt'),
    onNode: (file) => readFileSync(join(node.pkiDir, file), 'utf8'),
    state: () => readFileSync(join(agent.stateDir, 'agent.json'), 'utf8'),
    serial: async () => (await node.served()).serialNumber,
  }
}
