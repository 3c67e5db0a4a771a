import { syncBuiltinESMExports } from 'node:module'
import timers from 'node:timers/promises'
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

/** Replaces setTimeout of node:timers/promises for one test. Vitest's fake timers do not cover it. */
export function replaceSleep(sleep) {
  const spy = vi.spyOn(timers, 'setTimeout').mockImplementation(sleep)
  syncBuiltinESMExports()
  onTestFinished(() => {
    spy.mockRestore()
    syncBuiltinESMExports()
  })
}

/** The error that a promise fails with. */
export const failureOf = (promise) =>
  promise.then(
    () => Promise.reject(new Error('it did not fail')),
    (error) => error,
  )

/** Waits until the assertions of `check` hold. */
export const soon = (check) => vi.waitFor(check, { timeout: 60_000, interval: 10 })
