import { printable } from '../../lib/text.js'
import type { Plan } from './step.js'

function clusterOf({ api }: Plan): { context: string; server: string } {
  const { context, server } = api.client.config
  return { context, server: server.origin + server.pathname.replace(/\/$/, '') }
}

/** The cluster, the numbered steps and the warnings. */
export function planText(plan: Plan, verbose: boolean): string {
  const { context, server } = clusterOf(plan)
  const steps = plan.steps.flatMap(({ title, details, changes = [] }, index) => [
    `${index + 1}. ${title}`,
    ...details.map((detail) => `   ${detail}`),
    ...(verbose ? changes : []).map((change) => `   - ${change}`),
  ])
  const warnings = plan.warnings.map((warning) => `! ${warning}`)
  return [[`Cluster: ${context} at ${server}`], steps, plan.notes ?? [], warnings]
    .filter((lines) => lines.length > 0)
    .map((lines) => lines.map(printable).join('\n'))
    .join('\n\n')
}

export function planJson(plan: Plan): object {
  return {
    cluster: clusterOf(plan),
    steps: plan.steps.map(({ id, title, details, changes = [] }) => ({ id, title, details, changes })),
    notes: plan.notes ?? [],
    warnings: plan.warnings,
  }
}
