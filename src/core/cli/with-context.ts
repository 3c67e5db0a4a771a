import { setTimeout as sleep } from 'node:timers/promises'
import { SECOND } from '../../lib/duration.js'
import type { AnswerCache } from '../../lib/transport/answer-cache.js'
import type { Via } from '../../lib/transport/transport.js'
import { type Context, openContext } from '../context/context.js'
import type { NodeConnections } from '../context/node-connections.js'
import { ProgressDisplay } from './progress.js'
import { terminalPrompter } from './prompt.js'
import { type ProxyFlags, proxyChoice } from './proxy-flags.js'
import { type InfraFlags, infraOf, podsOf, timeoutOf } from './run-flags.js'

export interface RunFlags extends InfraFlags, ProxyFlags {
  dir: string
  timeout: string
  'accept-new-host-key'?: boolean
  'dry-run'?: boolean
  verbose?: boolean
  kubeconfig?: string | undefined
  context?: string | undefined
  via?: Via | undefined
  image?: string | undefined
}

interface RunOptions extends Partial<Pick<Context, 'askCluster' | 'folder' | 'allByPod'>> {
  answers?: AnswerCache | undefined
}

const SIGNALS = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const
const INTERRUPTED = 130
const POD_DELETION_MS = 2 * SECOND

/** A pod that is left deletes itself, but only later. */
async function exitAfterClosing(connections: NodeConnections): Promise<never> {
  await Promise.race([connections.close().catch(() => {}), sleep(POD_DELETION_MS)])
  process.exit(INTERRUPTED)
}

/** Gives an operation its Context, and the terminal around it: progress, questions and Ctrl-C. */
export async function withContext<T>(
  flags: RunFlags,
  work: (context: Context) => Promise<T>,
  { askCluster = true, answers, folder, allByPod = flags.via === 'pod' }: RunOptions = {},
): Promise<T> {
  const timeoutMs = timeoutOf(flags.timeout)
  const pods = podsOf(flags)
  const dryRun = flags['dry-run'] === true
  const progress = await ProgressDisplay.open(flags.verbose === true)
  const interrupt = new AbortController()
  let connections: NodeConnections | undefined
  let exiting: Promise<never> | undefined
  const onSignal = (): void => {
    // Exiting at once is safe too: a node finishes or undoes its transaction by itself.
    if (dryRun || interrupt.signal.aborted) {
      progress.close()
      if (exiting || !connections?.pods.isInUse) process.exit(INTERRUPTED)
      exiting = exitAfterClosing(connections)
      return
    }
    progress.warn('stopping: the nodes in progress will finish first. Press Ctrl-C again to exit at once')
    interrupt.abort()
  }
  for (const signal of SIGNALS) process.on(signal, onSignal)
  const prompter = terminalPrompter((ask) => progress.aside(ask))
  const options = {
    dir: flags.dir,
    folder,
    timeoutMs,
    acceptNewHostKey: flags['accept-new-host-key'] === true,
    dryRun,
    prompter: prompter && answers ? answers.forNextRun(prompter) : prompter,
    progress,
    kube: { kubeconfig: flags.kubeconfig, context: flags.context, timeoutMs },
    pods,
    allByPod,
    askCluster,
    infra: infraOf(flags),
    interrupt: interrupt.signal,
  }
  try {
    const sshProxy = proxyChoice(flags, 'ssh-proxy')
    const kubeletProxy = proxyChoice(flags, 'kubelet-proxy')
    return await openContext({ ...options, sshProxy, kubeletProxy }, (context) => {
      connections = context.connections
      return work(context)
    })
  } finally {
    await exiting
    progress.close()
    for (const signal of SIGNALS) process.off(signal, onSignal)
  }
}
