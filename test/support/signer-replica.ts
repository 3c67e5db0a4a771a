// A replica of the signer in this process, against the stand-in API server.

import { Registry } from 'prom-client'
import { onTestFinished } from 'vitest'
import { Metrics } from '../../src/core/service/metrics.js'
import { signerOptions } from '../../src/features/signer/flags.js'
import { openReplica } from '../../src/features/signer/replica.js'
import { until } from './signer-loop.js'

export const isTrue = (check) => until(async () => (await check()) || Promise.reject(new Error(`never: ${check}`)))

/** `flags` are as the command parses them. `ended` rejects if it is refused later. */
export async function startReplica(api, flags = {}) {
  const given = { dir: '.', kubeconfig: api.kubeconfig(), 'allow-cidr': ['10.0.0.0/8'], ...flags }
  const [lines, stop] = [[], new AbortController()]
  const log = (level, event, fields) => lines.push({ level, event, ...fields })
  const parts = { names: ['127.0.0.1'], metrics: new Metrics(new Registry(), 'signer'), log }
  const replica = await openReplica(await signerOptions(given), parts)
  const ended = replica.run(stop.signal)
  const settled = ended.catch(() => {})
  onTestFinished(() => {
    stop.abort()
    return settled
  })
  return {
    ...replica,
    ended,
    logged: (event) => lines.filter((line) => line.event === event),
    /** Waits until /readyz would say this; with nothing, until it is ready. */
    says: (problem = undefined) => isTrue(async () => (await replica.ready()) === problem),
  }
}
