// Turns a host that has its credentials into a Node. kubeadm does the work of configuring the kubelet.

import { existsSync, rmSync } from 'node:fs'
import { dirname, join, resolve } from 'node:path'
import { execa } from 'execa'
import { refuseUnmanageable } from '../../../core/node/guards.js'
import { PairChange } from '../../../core/node/pair-change.js'
import { type NodeResult, resultOf } from '../../../core/rollout/result.js'
import { formatDuration } from '../../../lib/duration.js'
import { asCertletError, CertletError, messageOf } from '../../../lib/errors.js'
import { KubeClient } from '../../../lib/kube/client.js'
import { loadKubeconfig } from '../../../lib/kube/kubeconfig.js'
import { nodePath } from '../../../lib/kube/nodes.js'
import { withBypassHint } from '../../../lib/net/route.js'
import { pollUntil } from '../../../lib/poll.js'
import { printable, shorten } from '../../../lib/text.js'
import type { Agent } from './agent.js'
import type { ClientPaths } from './client-credentials.js'

/** kubeadm's paths are fixed. */
const KUBEADM = {
  program: 'kubeadm',
  kubeconfigPath: '/etc/kubernetes/kubelet.conf',
  pkiDir: '/var/lib/kubelet/pki',
  configPath: '/var/lib/kubelet/config.yaml',
}
const RETRY_MS = 200

/** After an enrollment that found the kubelet stopped: has kubeadm start it if possible, and proves what it serves. */
export async function joinCluster(agent: Agent, paths: ClientPaths, enrolled: NodeResult): Promise<NodeResult> {
  const { node, options } = agent
  if (enrolled.error || !options.restart || !needsKubeadm(paths)) return enrolled
  if (options.dryRun) {
    const others = (enrolled.plan ?? []).filter((step) => step !== 'leave the kubelet stopped')
    return { ...enrolled, detail: undefined, plan: [...others, 'have kubeadm configure and start the kubelet'] }
  }
  try {
    agent.step('starting the kubelet')
    if (!(await startWithKubeadm(paths, options.timeoutMs))) {
      agent.warnings.push('kubeadm is not on the PATH, so configure and start the kubelet yourself')
      return enrolled
    }
    agent.step('waiting for the Node')
    await awaitNode(paths, options.timeoutMs)
    agent.step('proving')
    const facts = await node.inspect()
    // Only now is the cluster's kubelet configuration known.
    refuseUnmanageable(facts, node.settings)
    const installed = { generation: facts.current, chain: facts.installed.chain }
    const proof = await new PairChange(node, facts, installed, true).prove()
    return { ...enrolled, ...resultOf(paths.name, { state: 'proven', proof }, 'rotated'), detail: 'it is now a Node' }
  } catch (error) {
    return { ...enrolled, detail: undefined, error: asCertletError(error) }
  }
}

/** Whether the kubelet keeps its files where kubeadm does, and has yet to be configured. */
function needsKubeadm({ kubeconfigPath, pkiDir }: ClientPaths, kubeadm = KUBEADM): boolean {
  const usualPaths = resolve(kubeconfigPath) === kubeadm.kubeconfigPath && resolve(pkiDir) === kubeadm.pkiDir
  return usualPaths && !existsSync(kubeadm.configPath)
}

/** Returns false, and does nothing, if the kubelet does not need kubeadm or there is no kubeadm. */
export async function startWithKubeadm(paths: ClientPaths, timeoutMs: number, kubeadm = KUBEADM): Promise<boolean> {
  if (!needsKubeadm(paths, kubeadm)) return false
  const { name, kubeconfigPath } = paths
  const args = ['join', 'phase', 'kubelet-start', '--discovery-file', kubeadm.kubeconfigPath, '--node-name', name]
  const copy = join(dirname(kubeconfigPath), 'bootstrap-kubelet.conf')
  const ran = await execa(kubeadm.program, args, { stdin: 'ignore', timeout: timeoutMs, reject: false })
  if (ran.code === 'ENOENT') return false
  // kubeadm copies the node's key there, and would remove it only in a later phase.
  rmSync(copy, { force: true })
  if (!ran.failed) return true
  const cause = ran.timedOut ? `it did not end within ${formatDuration(timeoutMs)}` : lastErrorLine(ran.stderr)
  throw new CertletError(
    'join-failed',
    `${name} is enrolled, but kubeadm could not start its kubelet: ${cause}`,
    `Fix that and run this again, or add what it asks for to: kubeadm ${args.join(' ')} && rm -f ${copy}`,
  )
}

/** kubeadm's last line, ignoring its warnings and its advice on stack traces. */
function lastErrorLine(stderr: string): string {
  const lines = stderr.split('\n').filter((line) => line.trim() && !/^([IW]\d{4} |To see the stack trace)/.test(line))
  return printable(shorten(lines.at(-1) ?? 'it gave no reason', 400))
}

/** Waits, with the node's own credentials, until its Node exists. Becoming Ready depends on the network plugin. */
export async function awaitNode({ name, kubeconfigPath }: ClientPaths, timeoutMs: number): Promise<void> {
  const client = new KubeClient(await loadKubeconfig({ kubeconfig: kubeconfigPath }), timeoutMs)
  let cause = 'there is no such Node'
  const findNode = () =>
    client.find(nodePath(name)).catch((error: unknown) => {
      cause = messageOf(error)
      // The kubelet has its own route to the API server, so a proxy's refusal does not mean that it failed.
      if (error instanceof CertletError && /^proxy-(credentials|refused)$/.test(error.code))
        throw new CertletError(error.code, `${name} is enrolled and its kubelet started, but ${cause}`, error.hint)
    })
  if (await pollUntil(findNode, Boolean, { timeoutMs, intervalMs: RETRY_MS }).finally(() => client.close())) return
  const message = `${name} is enrolled, but its kubelet did not register within ${formatDuration(timeoutMs)}: ${cause}`
  const hint = `${withBypassHint('', client.config.route)} Read the kubelet's log: journalctl -u kubelet`.trim()
  throw new CertletError('join-failed', message, hint)
}
