// Applies a change to one API server, and describes the result.
import type { Context } from '../../../core/context/context.js'
import type { Applied, Change } from '../../../core/node/apply-change.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import type { NodeTask } from '../../../core/rollout/node-task.js'
import type { NodeResult, Progress } from '../../../core/rollout/result.js'
import { rollOut, SINGLE_NODE } from '../../../core/rollout/roll-out.js'
import { formatDuration, SECOND } from '../../../lib/duration.js'
import { CertletError } from '../../../lib/errors.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { interruptedError, onNode } from '../errors.js'
import { restartChange, type Target } from './change.js'
import type { DesiredFiles } from './desired-files.js'
import { type ApiServer, proveApiServer } from './inspect.js'
import { MANIFEST } from './manifest.js'
import type { ControlPlaneNode } from './survey.js'

export interface RestartOptions {
  /** The longest wait for an API server to start. */
  timeoutMs: number
  /** For how long it must then keep its process. */
  settleMs: number
  /** The Node whose kubelet a control plane's API server must reach. Without one, it need only be ready. */
  proofNodeFor?(controlPlane: string): string | undefined
  /** Keep the new files if the API server was down before and still is. */
  keepIfStillDown?: boolean
}

export interface ApiServerResult {
  name: string
  outcome: 'changed' | 'skipped' | 'not-started'
  /** From its first failed readiness check to the new one's first good one. Undefined if it was not restarted. */
  awayMs?: number | undefined
  diff: string
}

/** Gives an API server its desired files, or throws. One that needs no change must still pass the proof. */
export async function updateApiServer(
  context: Context,
  controlPlane: ControlPlaneNode,
  options: RestartOptions,
): Promise<ApiServerResult> {
  const { spec, server, desired } = controlPlane
  const { name } = spec
  if (!desired) {
    const proofNode = options.proofNodeFor?.(name)
    if (proofNode) {
      await context.connections
        .use(spec, (node) => proveApiServer(node, server.manifest, proofNode))
        .catch((error: unknown) => Promise.reject(onNode(name, error)))
        .finally(() => context.progress.finish(name))
    }
    return { name, outcome: 'skipped', diff: '' }
  }
  const diff = await diffOf(name, server, desired)
  if (context.dryRun) return { name, outcome: 'not-started', diff }
  const applied = await applyToControlPlane(context, controlPlane, options, (target) =>
    restartChange(target, desired, options.keepIfStillDown ?? false),
  )
  const failure = failureOf(applied)
  if (failure) throw onNode(name, failure)
  return { name, outcome: 'changed', awayMs: awayMsOf(applied), diff }
}

/** Logs in, and applies one change. The caller reports a change that failed. */
export async function applyToControlPlane(
  context: Context,
  { spec, server }: ControlPlaneNode,
  { timeoutMs, settleMs, proofNodeFor }: RestartOptions,
  planChange: (target: Target) => Change<void>,
): Promise<Applied<void>> {
  const { name } = spec
  let applied: Applied<void> | undefined
  const work = async (node: RemoteNode, task: NodeTask): Promise<NodeResult> => {
    const change = planChange({ node, facts: await node.inspect(), server, timeoutMs, proofNode: proofNodeFor?.(name) })
    applied = await task.apply(change)
    const values = applied.report?.values
    if (values?.get('kubelet_restarted'))
      task.warnings.push('its kubelet did not replace the API server, and was restarted')
    if (failureOf(applied) || !change.transaction.activate) return { name, outcome: 'not-started' }
    if (applied.state === 'staged') task.warnings.push('its API server was down before the change, and still is')
    const awayMs = awayMsOf(applied)
    const detail = awayMs === undefined ? undefined : `its API server was away for ${formatDuration(awayMs)}`
    return { name, outcome: 'changed', detail }
  }
  const { nodes } = await rollOut(context, spec, { ...SINGLE_NODE, settleMs }, { work })
  if (nodes[0]?.error) throw onNode(name, nodes[0].error)
  if (!applied) throw interruptedError()
  return applied
}

export function awayMsOf({ report }: Applied<void>): number | undefined {
  const seconds = report?.values.get('away_seconds') ?? ''
  return /^\d{1,6}$/.test(seconds) ? Number(seconds) * SECOND : undefined
}

export function failureOf(applied: Applied<void>): CertletError | undefined {
  if (applied.state !== 'undone' && applied.state !== 'unsure') return undefined
  const { code, message, hint } = applied.error
  if (applied.state === 'undone') return new CertletError(code, `${message}; the earlier API server is back`, hint)
  if (code === 'api-server-stuck' || code === 'backup-left') return applied.error
  const check = `Check that node now: ${MANIFEST}, and the API server's log in /var/log/pods. Then run this again.`
  return new CertletError(code, message, check)
}

export function warnOfOutage(progress: Progress, controlPlanes: readonly ControlPlaneNode[]): void {
  const [only, second] = controlPlanes.filter(({ ready }) => ready)
  if (!only?.desired || second) return
  const away = formatDuration((only.server.manifest.graceSeconds + 15) * SECOND)
  progress.warn(
    `${only.spec.name} has the only running API server: the API will be away for about ${away}. Pods keep running`,
  )
}

async function diffOf(name: string, server: ApiServer, desired: DesiredFiles): Promise<string> {
  const { createPatch, FILE_HEADERS_ONLY: headerOptions } = await import('diff')
  const patch = (path: string, before: string, after: string): string =>
    before === after
      ? ''
      : createPatch(`${name}:${path}`, before, after, undefined, undefined, { context: 2, headerOptions })
  const lines = (bundle: readonly Certificate[]): string =>
    bundle.map(({ subject, fingerprint }) => `${subject} (SHA-256 ${fingerprint})\n`).join('')
  return (
    patch(server.bundlePath, lines(server.bundle), lines(desired.bundle)) +
    patch(MANIFEST, server.manifest.text, desired.manifest.text)
  )
}
