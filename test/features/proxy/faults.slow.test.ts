import { existsSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect } from 'vitest'
import { snapshot } from '../../support/cli.js'
import { serial } from '../../support/cluster.js'
import { opensslCertificate } from '../../support/openssl.js'
import { behindProxy, failKubeletRestart, storePassword } from '../../support/proxied-cluster.js'
import { testUnderFaults } from '../../support/transaction-faults.js'

const NEXT = 'the-next'
const agreed = (states) => (new Set(states).size === 1 ? states[0] : states.join())

/** The change replaces the kubelet's password, and gives containerd its first drop-in. */
async function newPassword() {
  const { certlet, node, set, credentials } = await behindProxy(1, { runtime: false })
  await set()
  // While no unit runs, this needs no restart.
  await node.stop()
  await certlet.ok('proxy apply')
  await node.start()
  node.addRuntime('containerd')
  credentials.password = NEXT
  await storePassword(certlet, NEXT)
  const envText = () => readFileSync(join(node.root, 'etc/certlet/proxy.env'), 'utf8')
  const oldText = envText()
  const dropIn = join(node.root, 'etc/systemd/system/containerd.service.d/zz-certlet-proxy.conf')
  const runsWith = (unit) => (node.environment(unit).HTTPS_PROXY?.includes(NEXT) ? 'new' : 'old')
  return {
    ...{ certlet, node, line: 'proxy apply' },
    async observe() {
      expect(JSON.stringify(snapshot(join(node.root, 'var')))).not.toMatch(/hunter2|the-next/)
      const envFile = envText() === oldText ? 'old' : envText().includes(`:${NEXT}@`) ? 'new' : 'damaged'
      return {
        files: agreed([envFile, existsSync(dropIn) ? 'new' : 'old']),
        running: (await serial(node)) ? agreed(['containerd', 'kubelet'].map(runsWith)) : 'down',
      }
    },
  }
}

testUnderFaults(newPassword, {
  'a restart that fails'({ node }) {
    failKubeletRestart(node, NEXT)
    return () => node.standIn('systemctl', 'real "$@"')
  },
  'a kubelet that serves another certificate'({ node }) {
    const { pem: cert, key } = opensslCertificate({ subject: '/CN=other' })
    node.atStart((pair) => (node.environment('kubelet').HTTPS_PROXY?.includes(NEXT) ? { cert, key } : pair))
    return () => node.atStart((pair) => pair)
  },
})
