// Removes a connection's objects: this run's when it closes, and those that a killed run has left.
import { readFileSync, readlinkSync } from 'node:fs'
import { hostname } from 'node:os'
import { shortDigest } from '../../digest.js'
import { MINUTE, SECOND } from '../../duration.js'
import { codeOf, tryOr } from '../../errors.js'
import type { KubeClient } from '../../kube/client.js'
import { textAt } from '../../kube/json.js'
import {
  COMPONENT,
  COMPONENT_LABEL,
  type ConnectionId,
  collectionPath,
  HOLDER_ANNOTATION,
  isConnectionName,
  objectPaths,
  POD_DEADLINE_MS,
} from './objects.js'

const DELETE_TIMEOUT_MS = 5 * SECOND
/** A pod that does not run after this time never will, or has ended. */
const START_MS = 10 * MINUTE

/** Process IDs compare only within one boot and PID namespace. Two hosts can share their name and that namespace's number. */
function thisMachine(): string {
  const bootId = tryOr('', () => readFileSync('/proc/sys/kernel/random/boot_id', 'utf8'))
  return shortDigest([hostname(), bootId, tryOr('', () => readlinkSync('/proc/self/ns/pid'))])
}

export const thisHolder = (): string => `${thisMachine()}/${process.pid}`

function hasEndedHere(holder: string): boolean {
  const [machine, pid = ''] = holder.split('/')
  if (machine !== thisMachine() || !/^[1-9]\d*$/.test(pid)) return false
  try {
    return !process.kill(Number(pid), 0)
  } catch (error) {
    return codeOf(error) === 'ESRCH'
  }
}

/** It never fails: the pod removes what is left once the API server is back, and so does a later run. */
export async function removeConnection(client: KubeClient, id: ConnectionId): Promise<void> {
  // The garbage collector would do with one deletion, but it may be restarting.
  await Promise.allSettled(objectPaths(id).map((path) => client.delete(path, {}, { timeoutMs: DELETE_TIMEOUT_MS })))
}

/** A pod that runs is left to notice by itself that its certlet is gone, unless that is known here. */
export function isAbandoned(account: unknown, podRuns: boolean, now: number): boolean {
  const age = now - Date.parse(textAt(account, 'metadata', 'creationTimestamp') ?? '')
  const holder = textAt(account, 'metadata', 'annotations', HOLDER_ANNOTATION)
  return holder !== undefined && (hasEndedHere(holder) || age > (podRuns ? POD_DEADLINE_MS : START_MS))
}

export async function removeAbandoned(client: KubeClient, namespace: string): Promise<void> {
  const list = (resource: string) =>
    client.list(
      `${collectionPath(namespace, resource)}?labelSelector=${COMPONENT_LABEL}%3D${COMPONENT}`,
      (item) => item,
    )
  const nameOf = (item: unknown): string => textAt(item, 'metadata', 'name') ?? ''
  const accounts = await list('serviceaccounts')
  if (accounts.length === 0) return
  const running = new Set(
    (await list('pods')).filter((pod) => textAt(pod, 'status', 'phase') === 'Running').map(nameOf),
  )
  for (const account of accounts) {
    const name = nameOf(account)
    if (!isConnectionName(name)) continue
    if (isAbandoned(account, running.has(name), Date.now())) await removeConnection(client, { namespace, name })
  }
}
