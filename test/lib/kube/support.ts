import { onTestFinished, vi } from 'vitest'
import { KubeClient } from '../../../src/lib/kube/client.js'
import { loadKubeconfig } from '../../../src/lib/kube/kubeconfig.js'

export const NAMESPACE = '/api/v1/namespaces/kube-system'
export const NODES = '/api/v1/nodes'

export async function connect(kubeconfig, timeoutMs = 60_000) {
  const client = new KubeClient(await loadKubeconfig({ kubeconfig }), timeoutMs)
  onTestFinished(() => client.close())
  return client
}

/** The error that a promise fails with. */
export const failureOf = (promise) =>
  promise.then(
    () => Promise.reject(new Error('it did not fail')),
    (error) => error,
  )

/** Waits until the assertions of `check` hold. */
export const soon = (check) => vi.waitFor(check, { timeout: 60_000, interval: 10 })
