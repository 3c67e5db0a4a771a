import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { onTestFinished } from 'vitest'
import { tryOr } from '../../../../src/lib/errors.js'
import { createConnector } from '../../../../src/lib/transport/connector.js'
import { clusterPki, nodeObject, startApiServer } from '../../../support/api-server.js'
import { scratch } from '../../../support/cli.js'
import { connect } from '../../kube/support.js'

export const LONG = 60_000

/** Runs a pod's loop as a plain process, on a scratch folder as its host. `settings` replace the loop's own. */
function runLoop(api, pod, { settings = {}, env = {} }) {
  const root = scratch()
  mkdirSync(join(root, 'etc/kubernetes'), { recursive: true })
  writeFileSync(join(root, 'etc/kubernetes/kubelet.conf'), `clusters:\n- cluster:\n    server: ${api.url}\n`)
  writeFileSync(join(root, 'etc/machine-id'), 'abc\n')
  writeFileSync(join(root, 'token'), api.token)
  writeFileSync(join(root, 'ca.crt'), clusterPki().ca.pem)
  const script = Object.entries(settings).reduce(
    (text, [name, value]) => text.replace(new RegExp(`^${name}=.*`, 'm'), `${name}=${value}`),
    pod.spec.containers[0].command.at(-1).split('$$').join('$'),
  )
  const child = spawn('/bin/sh', ['-c', script, 'certlet-pod', root, root], {
    env: { PATH: process.env.PATH, CERTLET_SANDBOX_ROOT: root, ...env },
    stdio: 'ignore',
    detached: true,
  })
  onTestFinished(() => void tryOr(false, () => process.kill(-child.pid, 'SIGKILL')))
  return { pid: child.pid, root, exited: once(child, 'exit') }
}

/**
 * A stand-in API server with the Node n1, and a connector to it.
 * `kubelet(pod)` is called for each new pod in place of running its loop. `cluster.fault` may answer any request first.
 */
export async function podCluster({ kubelet, timeoutMs = LONG, ...loop } = {}) {
  const api = await startApiServer({ nodes: [nodeObject('n1')] })
  const client = await connect(api.kubeconfig())
  const pod = async () => ({ client, namespace: 'kube-system' })
  const connector = createConnector({ timeoutMs, acceptNewHostKey: false, readOnly: false, pod })
  onTestFinished(() => connector.close())
  const cluster = {
    api,
    connector,
    loops: [],
    fault: (_request) => undefined,
    open: (pin, target = 'n1') => connector.connect({ via: 'pod', target }, pin),
    pathOf: (pattern) => Object.keys(api.objects).find((path) => pattern.test(path)),
  }
  api.intercept = (request) => {
    const { method, path, query, body } = request
    const fault = cluster.fault(request)
    if (fault || method !== 'POST' || !path.endsWith('/pods')) return fault
    if (query.has('dryRun')) return { body }
    if (kubelet) kubelet(body)
    else cluster.loops.push(runLoop(api, body, loop))
    return undefined
  }
  return cluster
}
