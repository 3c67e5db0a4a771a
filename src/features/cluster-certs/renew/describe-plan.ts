// A node's plan in words.
import type { NodeResult } from '../../../core/rollout/result.js'
import { formatDuration } from '../../../lib/duration.js'
import { day, printable } from '../../../lib/text.js'
import { isDue } from '../inventory/life.js'
import { caOf } from '../lookup.js'
import type { CaEdit } from '../model.js'
import { hasWork, type NodePlan } from './node-plan.js'

/** For a dry run, and for a node that needs nothing. */
export function plannedResult(name: string, plan: NodePlan, dryRun: boolean, isCaChange: boolean): NodeResult {
  if (hasWork(plan)) return { name, outcome: 'not-started', plan: stepsOf(plan) }
  return { name, outcome: 'skipped', detail: whySkipped(plan, isCaChange), ...(dryRun && { plan: [] }) }
}

function whySkipped({ pki: { leaves } }: NodePlan, isCaChange: boolean): string {
  if (leaves.length === 0) return 'its kubelet has no client certificate'
  if (isCaChange) return 'it needs no change'
  return leaves.every(({ rotatesItself }) => rotatesItself) ? 'its kubelet renews its own login' : 'nothing is due'
}

function stepsOf({ drafts, choices, activation }: NodePlan): string[] {
  const renewals = drafts.map(({ leaf, names, lifetimeMs }) => {
    const renewal = `renew ${leaf.name} (${leaf.path}) for ${formatDuration(lifetimeMs)}`
    return names ? `${renewal}, with the names ${names.join(', ')}` : renewal
  })
  const steps = [
    ...choices.caEdits.map(stepOfEdit),
    ...renewals,
    ...activation.restarts.map((name) => `restart ${name}`),
  ]
  return steps.length > 0 ? steps : ['start what is down, or holds an earlier certificate']
}

function stepOfEdit(edit: CaEdit): string {
  if (edit.kind === 'copy') return `update ${edit.name} in ${printable(edit.copy.path)}`
  if (edit.kind === 'key') return `replace the key of ${edit.name} (${printable(edit.path)})`
  return `change the controller manager's signing flags (${printable(edit.path)})`
}

/** A warning for each CA that cuts a new certificate short, or that ends within a third of a due one's life. */
export function caWarningsOf({ after: pki, drafts }: NodePlan, now = Date.now()): string[] {
  return pki.leaves.flatMap((leaf) => {
    const ca = caOf(pki, leaf.ca)
    const [certificate] = leaf.chain
    if (!ca || !certificate) return []
    const end = Math.max(...ca.certificates.map(({ notAfter }) => notAfter.getTime()))
    const order = drafts.find((one) => one.leaf === leaf)
    const isLimited = order
      ? end < now + order.lifetimeMs
      : end <= certificate.notAfter.getTime() && isDue(certificate, ca, new Date(now))
    if (!isLimited) return []
    return `the CA in ${printable(ca.path)} ends on ${day(new Date(end))}, and no certificate lasts longer than its CA`
  })
}
