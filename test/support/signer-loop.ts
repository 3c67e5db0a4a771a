// The signer's loop, in this process, against the stand-in API server.

import { randomUUID, X509Certificate } from 'node:crypto'
import { Registry } from 'prom-client'
import { onTestFinished, vi } from 'vitest'
import { localAuthority } from '../../src/core/authority/authority.js'
import { Metrics } from '../../src/core/service/metrics.js'
import { startController } from '../../src/features/signer/controller.js'
import { buildInventory } from '../../src/features/signer/sources/inventory.js'
import { DAY } from '../../src/lib/duration.js'
import { KubeClient } from '../../src/lib/kube/client.js'
import { CSRS } from '../../src/lib/kube/csr.js'
import { loadKubeconfig } from '../../src/lib/kube/kubeconfig.js'
import { makeCa } from '../../src/lib/x509/issue.js'
import { nodeObject, startApiServer } from './api-server.js'
import { newKey, servingSpec } from './kubelet-csr.js'

export const POLICY = { allowCidrs: ['10.0.0.0/8', 'fd00::/8'], dnsSuffixes: ['example.com'] }
export const NO_SAN_RULES = { exclude: [], admit: [], excludeInterfaces: [], admitInterfaces: [] }
export const until = (check) => vi.waitFor(check, { timeout: 25_000, interval: 10 })

/** `entries` gives a node's `target`, `extraSans` and `role`. */
export function inventoryOf(entries = {}, { apiEndpoints = [], ...sans } = {}) {
  const nodes = Object.entries(entries).map(([name, { target = name, extraSans = [], role = 'worker' }]) => {
    return { name, names: [name, target, ...extraSans], extraSans, role }
  })
  return buildInventory(nodes, { sans: { ...NO_SAN_RULES, ...sans } }, apiEndpoints)
}

export function newSigning(lifetimeMs = 30 * DAY) {
  const key = newKey()
  const ca = { key, certificate: makeCa(key) }
  const recorded = []
  const ledger = { record: async (entry) => void recorded.push(entry) }
  return { ca, recorded, authority: localAuthority(ca), certificate: ca.certificate, lifetimeMs, ledger }
}

/** A cluster with the Nodes n1, n2 and n10. */
export async function signerCluster() {
  const nodes = [1, 2, 10].map((n) => nodeObject(`n${n}`, { InternalIP: `10.0.0.${n}`, Hostname: `n${n}` }))
  const api = await startApiServer({ nodes, sign: () => ({}) })
  const signing = newSigning()
  const csr = (name) => api.objects[`${CSRS}/${name}`]
  return {
    api,
    signing,
    csr,
    file(name, node, names, { status = {}, ...changes } = {}) {
      const metadata = { name, uid: randomUUID(), creationTimestamp: new Date().toISOString() }
      api.objects[`${CSRS}/${name}`] = { metadata, spec: servingSpec(node, names, changes), status }
    },
    decided: (name) => until(() => csr(name).status.conditions?.[0] ?? Promise.reject(new Error(`${name} waits`))),
    leaf: (name) => new X509Certificate(Buffer.from(csr(name).status.certificate, 'base64')),
    writes: (name) =>
      api.requests
        .filter(({ method, path }) => method === 'PUT' && path.startsWith(`${CSRS}/${name}/`))
        .map(({ path }) => path.split('/').at(-1)),
    /** One replica, which leads unless told otherwise. */
    async start({ leads = true, ...options } = {}) {
      const client = new KubeClient(await loadKubeconfig({ kubeconfig: api.kubeconfig() }), 20_000)
      const [lines, metrics, leading, inventory] = [[], new Registry(), new AbortController(), inventoryOf()]
      const signer = startController({
        ...{ client, policy: POLICY, inventory: async () => inventory, signing: async () => signing },
        metrics: new Metrics(metrics, 'signer'),
        log: (level, event, fields) => lines.push({ level, event, ...fields }),
        ...options,
      })
      let working = Promise.resolve()
      const lead = () => {
        working = signer.run(leading.signal)
      }
      async function stepDown() {
        leading.abort()
        await working
      }
      onTestFinished(async () => {
        await stepDown()
        await signer.close()
        client.close()
      })
      if (leads) lead()
      const logged = (event) => lines.filter((line) => line.event === event)
      return { signer, logged, metrics: () => metrics.metrics(), lead, stepDown }
    },
  }
}
