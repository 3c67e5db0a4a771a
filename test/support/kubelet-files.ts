// The files that a kubelet reads at start, on a sandbox node.
import { spawnSync } from 'node:child_process'
import { mkdirSync, utimesSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { readFacts } from '../../src/core/node/facts.js'
import { INSPECT } from '../../src/core/node/remote-node.js'
import { readReply } from '../../src/core/node/reply.js'
import { composeScript } from '../../src/core/node/script.js'
import { opensslCertificate } from './openssl.js'

export const KUBECONFIG = '/etc/kubernetes/kubelet.conf'
export const KUBEADM_FLAGS = [
  '--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf',
  `--kubeconfig=${KUBECONFIG}`,
  '--config=/var/lib/kubelet/config.yaml',
]

/** Dated long ago, so that it does not look like half an upgrade. */
export function put(node, path, text) {
  const file = join(node.root, path)
  mkdirSync(dirname(file), { recursive: true })
  writeFileSync(file, text)
  utimesSync(file, 1e9, 1e9)
}

export const runProcess = (node, name) => put(node, 'proc/77/comm', `${name}\n`)

export const clientPair = (days) => opensslCertificate({ subject: '/O=system:nodes/CN=system:node:a', days })

const base64 = (text) => Buffer.from(text).toString('base64')
export const embedding = ({ pem, key }) => ({ 'client-certificate-data': base64(pem), 'client-key-data': base64(key) })
export const naming = (certificate, key = certificate) => ({ 'client-certificate': certificate, 'client-key': key })

export const kubeconfigOf = (user, others = []) => ({
  apiVersion: 'v1',
  kind: 'Config',
  clusters: [{ cluster: { server: 'https://192.0.2.1:6443' }, name: 'kubernetes' }],
  contexts: [{ context: { cluster: 'kubernetes', user: 'system:node:a' }, name: 'system:node:a@kubernetes' }],
  'current-context': 'system:node:a@kubernetes',
  users: [...others, { name: 'system:node:a', user }],
})

/** Runs the node's script without SSH, in a sandbox node or by a lab's `on`. `said` is all that would have left it. */
export function inspect({ env, kubeletPort = 10250 }, [shell, ...args] = ['sh']) {
  const script = composeScript(INSPECT, {
    mark: 'MARK',
    timeout: 5,
    pki_dir: '/var/lib/kubelet/pki',
    api_pki_dir: '/etc/kubernetes/pki',
    port_hex: kubeletPort.toString(16).toUpperCase().padStart(4, '0'),
  })
  const { stdout, stderr } = spawnSync(shell, args, { input: script, env, encoding: 'utf8' })
  return { ...readFacts(readReply({ stdout, stderr, exitCode: 0 }, 'MARK'), Date.now()), said: stdout + stderr }
}
