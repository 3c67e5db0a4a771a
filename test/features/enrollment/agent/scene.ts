import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { Registry } from 'prom-client'
import { onTestFinished } from 'vitest'
import { LiveFolder } from '../../../../src/core/service/live-folder.js'
import { Metrics } from '../../../../src/core/service/metrics.js'
import { startServer } from '../../../../src/core/service/server.js'
import { tokenAttestor } from '../../../../src/features/enrollment/attestors/token.js'
import { pinOf } from '../../../../src/features/enrollment/protocol.js'
import { enrollmentCertificate } from '../../../../src/features/enrollment/service/certificate.js'
import { openEnrollment } from '../../../../src/features/enrollment/service/routes.js'
import { agentOn } from '../../../support/agent.js'
import { initialised, scratch } from '../../../support/cli.js'
import { startSandbox } from '../../../support/sandbox.js'

/** The real service on a folder, in this process. serve.test.ts tests the command. */
export async function serviceOn({ dir }) {
  const [live, logs, metrics] = [await LiveFolder.open(dir), [], new Registry()]
  const log = (level, event, fields) => logs.push({ level, event, ...fields })
  const policy = { attestors: [tokenAttestor(dir)], maxRenewals: 3, settleMs: 0, allowCidrs: [] }
  const { routes } = await openEnrollment({ live, ...policy, log }, new Metrics(metrics, 'enrollment'))
  const [listen, certificate] = [{ host: '127.0.0.1', port: 0 }, enrollmentCertificate(live, ['127.0.0.1'], log)]
  const { port, close } = await startServer({ listen, certificate, routes, log, metrics })
  onTestFinished(close)
  return { url: `https://127.0.0.1:${port}`, pins: (await live.current()).bundle.map(pinOf), logs, stop: close }
}

/** A service, and a sandbox node with a token. */
export async function scene() {
  const [box, certlet] = await Promise.all([startSandbox(), initialised()])
  onTestFinished(box.close)
  const [node] = box.nodes
  const entry = `{ name: node-1, target: 127.0.0.1, kubeletPort: ${node.kubeletPort} }`
  writeFileSync(join(certlet.dir, 'certlet.yaml'), `version: 1\nnodes:\n  - ${entry}\n`)
  const tokenFile = join(scratch(), 'token')
  const newToken = async () => writeFileSync(tokenFile, (await certlet.run('token create node-1')).stdout)
  const [service] = await Promise.all([serviceOn(certlet), newToken()])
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
