// A RemoteNode whose scripts run on a sandbox node without SSH, and without the CLI.
import { existsSync } from 'node:fs'
import { join } from 'node:path'
import { execa } from 'execa'
import { onTestFinished } from 'vitest'
import { RemoteNode } from '../../src/core/node/remote-node.js'
import { CertletError } from '../../src/lib/errors.js'
import { startSandbox } from './sandbox.js'

/** The POSIX shells that this machine has. */
export const SHELLS = [['sh'], ['bash', '--posix'], ['busybox', 'sh']].filter(([name]) =>
  process.env.PATH.split(':').some((folder) => existsSync(join(folder, name))),
)

export const connectionLost = () => new CertletError('connection-lost', 'the connection was lost', '')

export async function sandboxNode() {
  const box = await startSandbox()
  onTestFinished(() => box.close())
  return box.nodes[0]
}

/** `intercept(script, send)` stands between certlet and the node. `send(text)` runs a script there. */
export function connectTo(node, { shell = ['sh'], intercept = (script, send) => send(script) } = {}) {
  const options = { env: node.env, extendEnv: false, reject: false, stripFinalNewline: false }
  const send = (input) => execa(shell[0], [...shell.slice(1), '-s'], { ...options, input })
  const transport = { host: '', privateInput: true, run: (script) => intercept(script, send), close: async () => {} }
  const settings = {
    pkiDir: '/var/lib/kubelet/pki',
    apiServerPkiDir: '/etc/kubernetes/pki',
    kubeletPort: node.kubeletPort,
    restartCommand: 'systemctl restart kubelet',
  }
  return RemoteNode.open({ name: node.name }, settings, {
    connect: async () => transport,
    timeoutMs: 30_000,
    leaseMs: 0,
  })
}
