// The demo's second part: kubelets that sign their own certificates get ones that a client can verify.
import { readFileSync } from 'node:fs'
import { connect } from 'node:tls'
import { codeOf, messageOf } from '../../lib/errors.js'
import { LOOPBACK } from './listener.js'
import type { SandboxNode } from './node.js'
import { requireAll, type Transcript } from './transcript.js'

type Handshake = { name: string; dialled: string } & (
  | { verified: true; serial: string }
  | { verified: false; reason: string }
)

const extraName = (node: SandboxNode): string => `${node.name}.demo.example`

export async function showKubelets(
  transcript: Transcript,
  nodes: readonly SandboxNode[],
  caFile: string,
): Promise<Record<'before' | 'bootstrapped' | 'rotated', Handshake[]>> {
  const verifyAll = async (nameOf: (node: SandboxNode) => string, ca?: string): Promise<Handshake[]> => {
    const handshakes = await Promise.all(nodes.map((node) => verifyKubelet(node, nameOf(node), ca)))
    for (const each of handshakes) {
      const verdict = each.verified ? `verified, serial ${each.serial}` : `rejected: ${each.reason}`
      transcript.result(each.verified, `${each.dialled}  ${verdict}`)
    }
    return handshakes
  }

  transcript.step('Each kubelet has signed its own serving certificate, so a verifying client rejects it')
  const before = await verifyAll((node) => node.name)
  requireAll(before, ({ verified }) => !verified, 'was verified before it had a certificate from the CA')

  transcript.step('Make a CA for the kubelets')
  await transcript.certlet(['pki', 'init'])
  const ca = readFileSync(caFile, 'utf8')

  transcript.step('Give each node a certificate, over SSH; its key is made on the node')
  for (const node of nodes) {
    const role = node === nodes[0] ? 'control-plane' : 'worker'
    const flags = ['--kubelet-port', `${node.kubeletPort}`, '--role', role, '--extra-sans', extraName(node)]
    await transcript.certlet(['node', 'bootstrap', node.name, ...flags, '--settle', '0'])
  }

  transcript.step('The same client, trusting that one CA, verifies every kubelet')
  const bootstrapped = await verifyAll((node) => node.name, ca)
  requireAll(bootstrapped, ({ verified }) => verified, 'was rejected after its bootstrap')

  transcript.step('Replace every key and certificate, with nothing to retype')
  await transcript.certlet(['certs', 'rotate', '--settle', '0'])
  await transcript.certlet(['certs', 'status'])

  transcript.step('The client sees new certificates, which still hold the extra names')
  const rotated = await verifyAll(extraName, ca)
  const oldSerials = bootstrapped.map((old) => old.verified && old.serial)
  requireAll(rotated, (now) => now.verified && !oldSerials.includes(now.serial), 'served no new, valid certificate')
  return { before, bootstrapped, rotated }
}

/** Uses Node's own TLS client, so that certlet does not judge itself. Without `ca`, it trusts the usual roots. */
function verifyKubelet({ name, kubeletPort: port }: SandboxNode, dialled: string, ca?: string): Promise<Handshake> {
  return new Promise((resolve) => {
    const socket = connect({ host: LOOPBACK, port, servername: dialled, ca, rejectUnauthorized: true }, () => {
      resolve({ name, dialled, verified: true, serial: socket.getPeerCertificate().serialNumber.toLowerCase() })
      socket.destroy()
    })
    socket.on('error', (error) =>
      resolve({ name, dialled, verified: false, reason: codeOf(error) ?? messageOf(error) }),
    )
  })
}
