import { setTimeout as sleep } from 'node:timers/promises'
import { hintFor } from '../../core/cli/results.js'
import type { Context } from '../../core/context/context.js'
import type { NodeSpec } from '../../core/folder/model.js'
import type { RemoteNode } from '../../core/node/remote-node.js'
import { formatDuration, SECOND } from '../../lib/duration.js'
import { asCertletError, CertletError, InputError } from '../../lib/errors.js'
import { VIAS, type Via } from '../../lib/transport/transport.js'
import { entryFor } from './entries.js'
import sentinelShell from './sentinel.sh?raw'

export const CHECKS = ['ssh', 'guest-agent', 'none'] as const
type Check = (typeof CHECKS)[number] | 'local' | 'pod'

export interface WaitOptions {
  name: string
  /** The fields that flags gave. The others are as recorded, if the node is. */
  given: Partial<NodeSpec>
  /** By default, it follows from how the node is reached. */
  check: Check | undefined
  sentinel: string
  waitMs: number
  /** Skip the check of the machine's pinned identity. */
  anyMachine: boolean
}

const CHECK_BY_VIA: Record<Via, Check> = {
  ssh: 'ssh',
  openssh: 'ssh',
  local: 'local',
  qga: 'guest-agent',
  kubevirt: 'guest-agent',
  pod: 'pod',
}

/** A machine that is still booting can cause these. Any other failure, such as a wrong host key, ends the wait. */
const BOOT_ERRORS = new Set(['unreachable', 'connection-lost', 'timeout', 'login-refused', 'no-shell'])

const CHECK_SENTINEL = { entry: 'check_sentinel', sources: [sentinelShell] }
const FIRST_PAUSE_MS = 200
const LONGEST_PAUSE_MS = 5 * SECOND

/** Returns once the sentinel file exists on the node. Writes nothing, there or here. */
export async function waitForNode(context: Context, options: WaitOptions) {
  const { name, given } = options
  const spec = entryFor(context.folder, name, given)
  const check = chooseCheck(name, spec.via, options.check)
  if (check === 'none') return { name, check, waitedMs: 0 }
  // Otherwise the sentinel could be another node's.
  await context.connections.refuseSharedTargets([spec])
  const began = performance.now()
  const error = await poll(context, spec, options)
  if (error) throw Object.assign(error, { message: `${name}: ${error.message}`, hint: hintFor(error, name) })
  context.progress.finish(name)
  return { name, check, waitedMs: Math.round(performance.now() - began) }
}

function chooseCheck(name: string, via: Via, asked: Check | undefined): Check {
  const usual = CHECK_BY_VIA[via]
  if (asked === undefined || asked === usual || asked === 'none') return asked ?? usual
  const fitting = VIAS.filter((other) => CHECK_BY_VIA[other] === asked)
  throw new InputError(
    'wrong-check',
    `--check ${asked} does not fit ${name}, which is reached with --via ${via}`,
    `Leave out --check, or give --via ${fitting.join(' or ')} and its --target.`,
  )
}

/** Returns why the wait failed, if it did. */
async function poll(context: Context, spec: NodeSpec, { sentinel, waitMs, anyMachine }: WaitOptions) {
  const { progress } = context
  const deadline = performance.now() + waitMs
  const absent = new CertletError(
    'no-sentinel',
    `${sentinel} does not exist`,
    'Check on the node why its set-up has not finished (cloud-init status --long), or name another file with --sentinel.',
  )
  const reported = new Set<string>()
  let pauseMs = FIRST_PAUSE_MS

  /** False once the time is up. The last check is made at the deadline. */
  async function pause({ code, message }: CertletError): Promise<boolean> {
    const leftMs = deadline - performance.now()
    if (leftMs <= 0) return false
    if (!reported.has(code)) progress.warn(`${spec.name}: not yet: ${message}`)
    reported.add(code)
    progress.step(spec.name, `waiting for ${sentinel}, ${formatDuration(Math.max(leftMs, SECOND))} left`)
    await sleep(Math.min(pauseMs, leftMs))
    pauseMs = Math.min(pauseMs * 1.5, LONGEST_PAUSE_MS)
    return true
  }

  // One login serves all checks, as firewalls count connections. A guest agent takes one client, so it is released.
  async function findSentinel(node: RemoteNode): Promise<CertletError | undefined> {
    do {
      if ((await node.run(CHECK_SENTINEL, { sentinel })).has('found')) return undefined
    } while (spec.via !== 'qga' && (await pause(absent)))
    return absent
  }

  for (;;) {
    const cause = await context.connections.use(spec, findSentinel, { anyMachine, again: true }).catch(asCertletError)
    if (cause === undefined || (cause !== absent && !BOOT_ERRORS.has(cause.code))) return cause
    if (await pause(cause)) continue
    const message = `not ready${waitMs > 0 ? ` after ${formatDuration(waitMs)}` : ''}: ${cause.message}`
    return new CertletError('wait-timeout', message, `${cause.hint} To wait longer: --wait-timeout`)
  }
}
