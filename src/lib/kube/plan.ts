import { isDeepStrictEqual } from 'node:util'
import { stringify } from 'yaml'
import { printable } from '../text.js'
import type { KubeClient } from './client.js'
import type { Edit, KubeObject } from './object.js'

/** One change to one Kubernetes object. */
export interface ClusterStep {
  title: string
  diff: string
  apply(): Promise<void>
}

export interface ClusterPlan {
  steps: ClusterStep[]
  /** What the operator must still do. A notice may have several lines. */
  notices: string[]
}

export const nothing = (...notices: string[]): ClusterPlan => ({ steps: [], notices })

/** A step that has no diff to show. */
export const plainStep = (title: string, apply: () => Promise<void>): ClusterStep => ({ title, diff: '', apply })

export function joinPlans(plans: readonly ClusterPlan[]): ClusterPlan {
  return { steps: plans.flatMap(({ steps }) => steps), notices: plans.flatMap(({ notices }) => notices) }
}

export interface PlannedEdit<T> {
  title: string
  path: string
  /** The object as it was read for the plan. The step reads it again, because minutes may have passed. */
  current: T | undefined
  edit: Edit<T>
  /** Replaces the default, which applies `edit`. */
  apply?: () => Promise<void>
}

/** No step if the edit would change nothing. */
export async function planEdit<T extends KubeObject>(
  client: KubeClient,
  planned: PlannedEdit<T>,
): Promise<ClusterPlan> {
  const { title, path, current, edit, apply = () => client.edit(path, edit) } = planned
  const wanted = edit(structuredClone(current))
  if (isDeepStrictEqual(current, wanted)) return nothing()
  return { steps: [{ title, diff: await diffOf(path, current, wanted), apply }], notices: [] }
}

const BOOKKEEPING = new Set(['managedFields', 'resourceVersion', 'uid', 'creationTimestamp', 'generation', 'status'])
const MAX_CHANGED_LINES = 2000

async function diffOf(path: string, ...objects: [KubeObject | undefined, KubeObject | undefined]): Promise<string> {
  const { structuredPatch } = await import('diff')
  const hide = (key: string, value: unknown): unknown => (BOOKKEEPING.has(key) ? undefined : value)
  const [from = '', to = ''] = objects.map(
    (object) => object && stringify(object, hide, { lineWidth: 0, sortMapEntries: true, aliasDuplicateObjects: false }),
  )
  const name = path.replace(/.*\/namespaces\//, '')
  const patch = structuredPatch(name, name, from, to, '', '', { context: 3, maxEditLength: MAX_CHANGED_LINES })
  const hunks = patch?.hunks.flatMap(({ oldStart, oldLines, newStart, newLines, lines }) => [
    `@@ -${oldStart},${oldLines} +${newStart},${newLines} @@`,
    ...lines,
  ])
  const lines = [`--- ${name}`, `+++ ${name}`, ...(hunks ?? [`more than ${MAX_CHANGED_LINES} lines change`])]
  return lines.map(printable).join('\n')
}
