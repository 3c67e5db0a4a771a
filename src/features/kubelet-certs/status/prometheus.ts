import { SECOND } from '../../../lib/duration.js'
import type { StatusReport } from './report.js'

const seconds = (date: Date): number => Math.floor(date.getTime() / SECOND)

/** A status in the text format that node_exporter's textfile collector reads. */
export async function prometheusText(report: StatusReport): Promise<string> {
  const { Gauge, Registry } = (await import('prom-client')).default
  const { nodes, unknownNodes, unseenNodes, clusterError, caNotAfter } = report
  const registry = new Registry()
  const gauge = (name: string, help: string, ...labelNames: string[]) =>
    new Gauge({ name: `certlet_${name}`, help, labelNames, registers: [registry] })
  const ok = gauge('node_ok', "1 if the node's status is ok, else 0.", 'node')
  const state = gauge('node_status', "Always 1; the label holds the node's status.", 'node', 'status')
  const expiry = gauge('certificate_expiry_timestamp_seconds', 'When the served certificate expires.', 'node')
  for (const { name: node, status, certificate } of nodes) {
    ok.set({ node }, Number(status === 'ok'))
    state.set({ node, status }, 1)
    if (certificate) expiry.set({ node }, seconds(certificate.notAfter))
  }
  // Absent, not zero, where the cluster was not asked.
  if (unknownNodes) gauge('unknown_nodes', 'Nodes of the cluster that certlet does not know.').set(unknownNodes.length)
  const complete = unseenNodes.length === 0 && clusterError === undefined
  gauge('check_complete', '0 if the API could not be asked, or a kubelet that the folder lacks was not reached.').set(
    Number(complete),
  )
  gauge('ca_expiry_timestamp_seconds', 'When the kubelet CA expires.').set(seconds(caNotAfter))
  gauge('last_check_timestamp_seconds', 'When this status was taken.').set(seconds(new Date()))
  return (await registry.metrics()).trimEnd()
}
