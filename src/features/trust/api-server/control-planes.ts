import { setTimeout as sleep } from 'node:timers/promises'
import type { ClusterApi } from '../../../core/context/cluster-api.js'
import type { Context } from '../../../core/context/context.js'
import { CONCURRENCY } from '../../../core/context/node-connections.js'
import { hasLogin, manageByCertletCommand, whyNoLogin } from '../../../core/folder/managers.js'
import type { NodeSpec } from '../../../core/folder/model.js'
import { neverHadCertificate } from '../../../core/managers/certificate-manager.js'
import type { Applied } from '../../../core/node/change.js'
import { inParallel } from '../../../core/rollout/limits.js'
import type { NodeResult } from '../../../core/rollout/result.js'
import { ALONE, rollOut } from '../../../core/rollout/roll-out.js'
import { formatDuration, MINUTE, SECOND } from '../../../lib/duration.js'
import { asCertletError, CertletError } from '../../../lib/errors.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { ApiServerChange, dropBackups, type RestartOptions } from './change.js'
import { type DesiredFiles, type filesToVerify, wishToRestore } from './desired-files.js'
import { type ApiServer, askApiServer, inspectApiServer, proveApiServer } from './inspect.js'
import { MANIFEST } from './manifest.js'

export const API_SERVER_TIMEOUT_MS = 4 * MINUTE

/** A control plane that runs an API server. */
export interface ControlPlaneNode {
  spec: NodeSpec
  server: ApiServer
  ready: boolean
  /** Undefined where nothing is to do. */
  desired: DesiredFiles | undefined
}

export interface Survey {
  /** Those whose API server is down come first: restarting them takes nothing away. */
  controlPlanes: ControlPlaneNode[]
  failures: { name: string; error: CertletError }[]
}

export interface ApiServerResult {
  name: string
  outcome: 'changed' | 'skipped' | 'not-started'
  /** Undefined where it was not restarted, or that could not be measured. */
  awayMs?: number | undefined
  diff: string
}

/** Looks at every recorded control plane, and changes none. One that has not joined yet is left out. */
export async function surveyControlPlanes(
  context: Context,
  wishFor: typeof filesToVerify,
  patienceMs: number,
): Promise<Survey> {
  const { progress } = context
  const recorded = context.folder.nodes.filter(({ role }) => role === 'control-plane')
  const specs = recorded.filter(hasLogin)
  const failures: Survey['failures'] = recorded
    .filter(
      (spec) =>
        !hasLogin(spec) &&
        (context.cluster.node(spec.name) || !neverHadCertificate(spec, context.folder.state.get(spec.name))),
    )
    .map((spec) => ({ name: spec.name, error: cannotEdit(spec) }))
  progress.begin(specs.length)
  const found = await inParallel(specs, CONCURRENCY, (spec) =>
    context.connections
      .use(spec, async (node): Promise<ControlPlaneNode[]> => {
        const server = await inspectApiServer(node, patienceMs)
        if (!server && context.cluster.node(spec.name)?.controlPlane) throw noApiServer(`it has no ${MANIFEST}`)
        if (!server) return []
        const wish = await wishFor(node, server, context.cas)
        return [
          { spec, server, desired: wish, ready: (await askApiServer(node, server.manifest, '/readyz')) === undefined },
        ]
      })
      .catch((error: unknown) => {
        failures.push({ name: spec.name, error: about(spec.name, asCertletError(error)) })
        return []
      })
      .finally(() => progress.finish(spec.name)),
  )
  return { controlPlanes: found.flat().sort((a, b) => Number(a.ready) - Number(b.ready)), failures }
}

export function noApiServer(why: string): CertletError {
  const hint = 'certlet edits static pods as kubeadm writes them. For any other API server: certlet trust apply --print'
  return new CertletError('no-api-server', why, hint)
}

function cannotEdit(spec: NodeSpec): CertletError {
  const hint = `Set its API server by hand, as certlet trust apply --print shows, or take the node back: ${manageByCertletCommand(spec.name)}`
  return new CertletError(
    'not-managed',
    `${spec.name}: ${whyNoLogin(spec)}, and cannot read or edit its API server`,
    hint,
  )
}

function about(name: string, { code, message, hint, cause }: CertletError): CertletError {
  return new CertletError(code, `${name}: ${message}`, hint.replace(/\bNAME\b/g, name), { cause })
}

export function warnOfOutage(context: Context, planes: readonly ControlPlaneNode[]): void {
  const [only, second] = planes.filter(({ ready }) => ready)
  if (!only?.desired || second) return
  const away = formatDuration((only.server.manifest.graceSeconds + 15) * SECOND)
  context.progress.warn(
    `${only.spec.name} has the only running API server: the API will be away for about ${away}. Pods keep running`,
  )
}

/** What a plane's change would be, as in a dry run. */
export async function preview({ spec: { name }, server, desired: wish }: ControlPlaneNode): Promise<ApiServerResult> {
  if (!wish) return { name, outcome: 'skipped', diff: '' }
  const { createPatch, FILE_HEADERS_ONLY: headerOptions } = await import('diff')
  const patch = (path: string, before: string, after: string): string =>
    before === after
      ? ''
      : createPatch(`${name}:${path}`, before, after, undefined, undefined, { context: 2, headerOptions })
  const lines = (bundle: readonly Certificate[]): string =>
    bundle.map(({ subject, fingerprint }) => `${subject} (SHA-256 ${fingerprint})\n`).join('')
  const diff =
    patch(server.bundlePath, lines(server.bundle), lines(wish.bundle)) +
    patch(MANIFEST, server.manifest.text, wish.manifest.text)
  return { name, outcome: 'not-started', diff }
}

/** Restarts one API server as wished, or throws once that is undone. */
export async function updateApiServer(
  context: Context,
  plane: ControlPlaneNode,
  restart: RestartOptions,
): Promise<ApiServerResult> {
  const { spec, server, desired: wish } = plane
  const { name } = spec
  const planned = await preview(plane)
  if (!wish) await proveAsItIs(context, plane, restart)
  if (!wish || context.dryRun) return planned
  let awayMs: number | undefined
  let failure: CertletError | undefined
  const { nodes } = await rollOut(
    context,
    spec,
    { ...ALONE, settleMs: restart.settleMs ?? 0 },
    {
      async work(node, task): Promise<NodeResult> {
        const change = new ApiServerChange(node, await node.inspect(), server, wish, restart)
        const applied = await task.apply(change)
        awayMs = change.awayMs
        if (change.kubeletRestarted) task.warnings.push('its kubelet did not replace the API server, and was restarted')
        if (applied.state === 'staged') task.warnings.push('its API server was down before the change, and still is')
        failure = failureOf(applied)
        // The caller reports it, so it is not said twice.
        if (failure) return { name, outcome: 'not-started' }
        const away = awayMs === undefined ? undefined : `its API server was away for ${formatDuration(awayMs)}`
        return { name, outcome: 'changed', detail: away }
      },
    },
  )
  failure ??= nodes[0]?.error
  if (failure) throw about(name, failure)
  if (nodes[0]?.outcome !== 'changed') throw interrupted()
  return { ...planned, outcome: 'changed', awayMs }
}

/** A run that was killed may have made the change and not the proof. It is finished, or undone. */
async function proveAsItIs(context: Context, plane: ControlPlaneNode, restart: RestartOptions): Promise<void> {
  const { spec, server, ready } = plane
  const hasBackup = server.backup !== undefined && ready && !context.dryRun
  if (!restart.proofNode && !hasBackup) return
  try {
    await context.connections.use(spec, async (node) => {
      await proveApiServer(node, server.manifest, restart.proofNode)
      if (hasBackup) await dropBackups(node)
    })
  } catch (error) {
    const cause = asCertletError(error)
    const wish = hasBackup && cause.code === 'api-server-unproven' ? wishToRestore(server) : undefined
    if (!wish) throw about(spec.name, cause)
    await updateApiServer(context, { ...plane, desired: wish }, { ...restart, proofNode: undefined })
    throw about(spec.name, failureOf({ state: 'undone', error: cause }) ?? cause)
  } finally {
    context.progress.finish(spec.name)
  }
}

export const interrupted = (): CertletError =>
  new CertletError('interrupted', 'stopped by an interrupt', 'Run the command again to finish.')

export function failureOf(applied: Applied<void>): CertletError | undefined {
  if (applied.state !== 'undone' && applied.state !== 'unsure') return undefined
  const { code, message, hint } = applied.error
  if (applied.state === 'undone') return new CertletError(code, `${message}; the earlier API server is back`, hint)
  const look = `Look at that node now: ${MANIFEST}, and the API server's log in /var/log/pods. Then run this again.`
  return new CertletError(code, message, code === 'api-server-stuck' ? hint : look)
}

/** A load balancer takes a while to notice that an API server is back. */
export async function awaitApi({ client }: ClusterApi, timeoutMs: number): Promise<void> {
  const deadline = Date.now() + timeoutMs
  for (;;) {
    try {
      await client.get('/api/v1/namespaces/kube-system')
      return
    } catch (error) {
      if (Date.now() > deadline) throw error
      await sleep(SECOND)
    }
  }
}
