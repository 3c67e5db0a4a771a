// One replica of the renewer: its start-up, its readiness, its metrics and the leader election.
import { once } from 'node:events'
import { epochSeconds } from '../../core/cli/metrics.js'
import { Candidacy } from '../../core/service/candidacy.js'
import { apiUnreachable } from '../../core/service/cluster-access.js'
import { errorFields, type Log } from '../../core/service/log.js'
import type { Metrics } from '../../core/service/metrics.js'
import { reviewAuthorizer } from '../../core/service/metrics-auth.js'
import { ownCertificate } from '../../core/service/own-certificate.js'
import { readiness } from '../../core/service/readiness.js'
import type { Service, ServiceParts } from '../../core/service/serve.js'
import { StartupChecks } from '../../core/service/startup-checks.js'
import type { KubeClient } from '../../lib/kube/client.js'
import { Informer } from '../../lib/kube/informer.js'
import { textAt } from '../../lib/kube/json.js'
import { isSilent, readNode } from '../../lib/kube/nodes.js'
import { normalizeName } from '../../lib/x509/names.js'
import { clusterMetrics } from '../cluster-certs/index.js'
import type { RenewerOptions } from './flags.js'
import { annotationsOf, RENEWER_LEASE, unfinishedIn } from './lease.js'
import type { NodeFacts, NodeRecords } from './nodes.js'
import { podOperations } from './operations.js'
import { Renewer } from './renewer.js'
import { refuseMissingRights } from './rights.js'

/** Throws if a start-up check refuses. If the API server is down, `run` finishes the checks. */
export async function openRenewer(options: RenewerOptions, { names, log, metrics }: ServiceParts): Promise<Service> {
  const { client, namespace, image } = options
  const startup = new StartupChecks(() => refuseMissingRights(options), log)
  await startup.begin().catch((error: unknown) => {
    client.close()
    throw error
  })
  const candidacy = new Candidacy(client, { namespace, name: RENEWER_LEASE }, { log, metrics })
  const renewals = metrics.counter('renewals_total', 'Renewals of a node.', 'outcome')
  const renewer = new Renewer(podOperations(options, log), log, (outcome) => renewals.inc({ outcome }))
  addGauges(metrics, renewer, candidacy)
  const nodes = watchNodes(client, renewer.nodes, log)
  const annotations = (left: Record<string, string> = {}): Record<string, string> => {
    renewer.nodes.markUnfinished(unfinishedIn(left))
    return annotationsOf(renewer)
  }
  // A renewal that fails leaves the replica ready, so that its metrics are still scraped.
  const checks = {
    'it waits for Kubernetes': () => startup.problem && Promise.reject(startup.problem),
    'it cannot reach the Lease': () => candidacy.check(),
    'its view of the cluster is not current': () => {
      const stale = nodes.staleReason()
      if (stale !== undefined) throw apiUnreachable(stale)
    },
  }
  return {
    dir: undefined,
    routes: {},
    ready: readiness(checks, log),
    certificate: ownCertificate('renewer', names, log),
    authorize: options.reviews ? reviewAuthorizer(client, log) : undefined,
    startupFields: { identity: candidacy.identity, lease: `${namespace}/${RENEWER_LEASE}` },
    describe: () => ({ cluster: client.config.server.origin, lease: candidacy.describe(), image }),
    async moreMetrics() {
      if (!candidacy.isLeader()) return ''
      const view = {
        areNodesListed: nodes.staleReason() === undefined,
        checkedAt: renewer.checkedAt,
        caRotation: renewer.caRotation,
      }
      return `\n${await clusterMetrics({ ...renewer.nodes.samples(Date.now()), ...view })}\n`
    },
    async run(stop) {
      const stopped = stop.aborted || once(stop, 'abort')
      try {
        await startup.finish(stop)
        await Promise.race([nodes.synced, stopped])
        if (!stop.aborted) candidacy.start(annotations, (term) => renewer.lead(term))
        await stopped
      } finally {
        await candidacy.stop()
        nodes.close()
        client.close()
      }
    },
  }
}

function addGauges(metrics: Metrics, renewer: Renewer, candidacy: Candidacy): void {
  metrics.gauge('consecutive_failures', 'Failures in a row, on the node that has failed longest.', () =>
    candidacy.isLeader() ? (renewer.failures()[0]?.count ?? 0) : 0,
  )
  metrics.gauge('last_success_timestamp_seconds', 'When a run last ended with no failure; 0 before that.', () =>
    renewer.lastSuccess ? epochSeconds(renewer.lastSuccess) : 0,
  )
}

function factsOf(item: unknown): NodeFacts {
  const facts = { uid: textAt(item, 'metadata', 'uid'), isSilent: isSilent(item) }
  if (!normalizeName(textAt(item, 'metadata', 'name') ?? ''))
    return { ...facts, controlPlane: false, unsupported: 'misnamed' }
  const { controlPlane, windows } = readNode(item)
  return { ...facts, controlPlane, unsupported: windows ? 'windows' : undefined }
}

function watchNodes(client: KubeClient, records: NodeRecords, log: Log): Informer<NodeFacts> {
  return new Informer(client, '/api/v1/nodes', {
    keep: factsOf,
    onChange: (name, facts) => records.update(name, facts),
    onError: (error) => log('warn', 'watch-failed', { resource: 'nodes', ...errorFields(error) }),
  })
}
