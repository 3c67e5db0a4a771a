import { stdoutColour as colour } from '../../../core/cli/colour.js'
import { coverageLines } from '../../../core/cli/coverage.js'
import { epochSeconds, openMetrics } from '../../../core/cli/metrics.js'
import { certificateJson, describeExpiry, errorJson, hintFor, tally } from '../../../core/cli/results.js'
import { table } from '../../../core/cli/table.js'
import { certificateManagerOf, ENROLL_HINT } from '../../../core/managers/certificate-manager.js'
import type { Status } from '../../../core/node/health.js'
import { groupBy, namesOf } from '../../../lib/collections.js'
import { listed, printable } from '../../../lib/text.js'
import type { NodeStatus, StatusReport } from './report.js'

const SCREENFUL = 20
const SCOPE = "This covers kubelets' serving certificates only. For all the others: certlet cluster status"
const FIXED_BY_ROTATION: readonly Status[] = ['stale', 'expired', 'untrusted', 'san-drift', 'expiring', 'drift']

export function statusJson({ name, managedBy, recorded, status, certificate, detail, error }: NodeStatus): object {
  return {
    name,
    managedBy,
    recorded,
    status,
    ...certificateJson(certificate),
    detail: detail ?? null,
    error: errorJson(error, name),
  }
}

export function statusText({ nodes, apiServerNotAfter, ...coverage }: StatusReport, verbose: boolean): string {
  const rows = nodes.map(({ name, recorded, status, certificate, detail }) => [
    name,
    { text: status, paint: status === 'ok' ? colour.green : status === 'expiring' ? colour.yellow : colour.red },
    certificate ? describeExpiry(certificate.notAfter) : '-',
    ...(verbose ? [certificate?.serial ?? '-', certificate?.sans.join(',') ?? '-'] : []),
    detail ?? (recorded ? '' : 'served by the signer, and not recorded'),
  ])
  const header = ['NAME', 'STATUS', 'EXPIRES', ...(verbose ? ['SERIAL', 'SANS'] : []), 'DETAIL']
  const advice = [...groupBy(nodes, ({ error }) => error?.code ?? '').values()].flatMap(([first]) =>
    first?.error ? [printable(`${first.name}: ${hintFor(first.error, first.name)}`)] : [],
  )
  advice.push(...repairAdvice(nodes), ...coverageLines(coverage))
  if (nodes.length > SCREENFUL) advice.unshift(tally(nodes.map(({ status }) => status)))
  if (apiServerNotAfter) advice.push(`The API server's certificate expires on ${describeExpiry(apiServerNotAfter)}.`)
  return [table(header, rows), '', ...advice, SCOPE].join('\n')
}

/** How to repair a node that `certs rotate --if-needed` would not. */
function specialRemedy(node: NodeStatus): string | undefined {
  if (node.remedy) return node.remedy
  if (node.status === 'not-enrolled') return ENROLL_HINT
  return FIXED_BY_ROTATION.includes(node.status) ? certificateManagerOf(node)?.repairHint : undefined
}

function repairAdvice(nodes: readonly NodeStatus[]): string[] {
  const needsRotation = (node: NodeStatus) => FIXED_BY_ROTATION.includes(node.status) && !node.waiting
  return [...groupBy(nodes, (node) => specialRemedy(node) ?? '')].flatMap(([remedy, group]) => {
    if (remedy) return `For ${listed(namesOf(group), 20)}, ${remedy}`
    return group.some(needsRotation) ? 'To fix the certificates: certlet certs rotate --if-needed' : []
  })
}

/** A status in the text format that node_exporter's textfile collector reads. */
export async function prometheusText(report: StatusReport): Promise<string> {
  const { gauge, text } = await openMetrics('certlet')
  const { nodes, unknownNodes, unseenNodes, clusterError, caNotAfter } = report
  const ok = gauge('node_ok', "1 if the node's status is ok, else 0.", 'node')
  const state = gauge('node_status', "Always 1; the label holds the node's status.", 'node', 'status')
  const expiry = gauge('certificate_expiry_timestamp_seconds', 'When the served certificate expires.', 'node')
  for (const { name: node, status, certificate } of nodes) {
    ok.set({ node }, Number(status === 'ok'))
    state.set({ node, status }, 1)
    if (certificate) expiry.set({ node }, epochSeconds(certificate.notAfter))
  }
  // Absent, not zero, where the cluster was not asked.
  if (unknownNodes) gauge('unknown_nodes', 'Nodes of the cluster that certlet does not know.').set(unknownNodes.length)
  const complete = unseenNodes.length === 0 && clusterError === undefined
  gauge('check_complete', '0 if the API could not be asked, or a kubelet that the folder lacks was not reached.').set(
    Number(complete),
  )
  gauge('ca_expiry_timestamp_seconds', 'When the kubelet CA expires.').set(epochSeconds(caNotAfter))
  gauge('last_check_timestamp_seconds', 'When this status was taken.').set(epochSeconds(new Date()))
  return text()
}
