// Turns a host that has its credentials into a Node. kubeadm knows how to configure a kubelet, so it is asked to.
import { existsSync, rmSync } from 'node:fs'
import { dirname, join, resolve } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { execa } from 'execa'
import { formatDuration } from '../../../lib/duration.js'
import { CertletError, messageOf } from '../../../lib/errors.js'
import { KubeClient } from '../../../lib/kube/client.js'
import { loadKubeconfig } from '../../../lib/kube/kubeconfig.js'
import { nodePath } from '../../../lib/kube/nodes.js'
import { withBypassHint } from '../../../lib/net/route.js'
import { printable, shorten } from '../../../lib/text.js'
import type { ClientPlace } from './client-credentials.js'

/** kubeadm's paths are fixed. */
const KUBEADM = {
  program: 'kubeadm',
  kubeconfigPath: '/etc/kubernetes/kubelet.conf',
  pkiDir: '/var/lib/kubelet/pki',
  configPath: '/var/lib/kubelet/config.yaml',
}
const RETRY_MS = 200

/** Whether the kubelet keeps its files where kubeadm does, and has yet to be configured. */
export function awaitsKubeadm({ kubeconfigPath, pkiDir }: ClientPlace, kubeadm = KUBEADM): boolean {
  const usualPaths = resolve(kubeconfigPath) === kubeadm.kubeconfigPath && resolve(pkiDir) === kubeadm.pkiDir
  return usualPaths && !existsSync(kubeadm.configPath)
}

/** Configures and starts a kubelet that awaits it. False, with nothing done, for any other or without kubeadm. */
export async function startWithKubeadm(place: ClientPlace, timeoutMs: number, kubeadm = KUBEADM): Promise<boolean> {
  if (!awaitsKubeadm(place, kubeadm)) return false
  const { name, kubeconfigPath } = place
  const args = ['join', 'phase', 'kubelet-start', '--discovery-file', kubeadm.kubeconfigPath, '--node-name', name]
  const copy = join(dirname(kubeconfigPath), 'bootstrap-kubelet.conf')
  const ran = await execa(kubeadm.program, args, { stdin: 'ignore', timeout: timeoutMs, reject: false })
  if (ran.code === 'ENOENT') return false
  // It copies the node's key there, and leaves the removal to a later phase.
  rmSync(copy, { force: true })
  if (!ran.failed) return true
  const cause = ran.timedOut ? `it did not end within ${formatDuration(timeoutMs)}` : complaintIn(ran.stderr)
  throw new CertletError(
    'join-failed',
    `${name} is enrolled, but kubeadm could not start its kubelet: ${cause}`,
    `Mend that and run this again, or add what it asks for to: kubeadm ${args.join(' ')} && rm -f ${copy}`,
  )
}

/** Its last words, less its warnings and its advice on stack traces. */
function complaintIn(stderr: string): string {
  const lines = stderr.split('\n').filter((line) => line.trim() && !/^([IW]\d{4} |To see the stack trace)/.test(line))
  return printable(shorten(lines.at(-1) ?? 'it gave no reason', 400))
}

/** Asks with the node's own credentials. Whether the Node gets Ready is up to the cluster's network plugin. */
export async function awaitNode({ name, kubeconfigPath }: ClientPlace, timeoutMs: number): Promise<void> {
  const client = new KubeClient(await loadKubeconfig({ kubeconfig: kubeconfigPath }), timeoutMs)
  const deadline = Date.now() + timeoutMs
  let cause = 'there is no such Node'
  try {
    do {
      try {
        if (await client.find(nodePath(name))) return
      } catch (error) {
        // This says nothing of the kubelet, which has its own way to the API server.
        if (error instanceof CertletError && /^proxy-(credentials|refused)$/.test(error.code)) {
          throw new CertletError(
            error.code,
            `${name} is enrolled and its kubelet started, but ${error.message}`,
            error.hint,
          )
        }
        cause = messageOf(error)
      }
      await sleep(RETRY_MS)
    } while (Date.now() < deadline)
  } finally {
    client.close()
  }
  const message = `${name} is enrolled, but its kubelet did not register within ${formatDuration(timeoutMs)}: ${cause}`
  const hint = `${withBypassHint('', client.config.route)} Read the kubelet's log: journalctl -u kubelet`.trim()
  throw new CertletError('join-failed', message, hint)
}
