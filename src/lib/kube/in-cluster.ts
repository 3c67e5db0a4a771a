// A pod's service account. It is used only on request: as a fallback, it could send calls to the wrong cluster.
import { readFile } from 'node:fs/promises'
import { isIPv6 } from 'node:net'
import { join } from 'node:path'
import { codeOf, InputError } from '../errors.js'
import { hostOf } from '../net/dial.js'
import { routeFromEnvironment } from '../net/route.js'
import { quoted } from '../text.js'
import { normalizeName } from '../x509/names.js'
import type { Kubeconfig } from './kubeconfig.js'

const ACCOUNT = '/var/run/secrets/kubernetes.io/serviceaccount'

const notInPod = (cause: string, hint: string): InputError =>
  new InputError('not-in-cluster', `cannot log in as a pod: ${cause}`, hint)

/** The token stays a file, which the client reads again every minute and after a 401. */
export async function inClusterConfig(env = process.env, folder = ACCOUNT): Promise<Kubeconfig> {
  const { KUBERNETES_SERVICE_HOST: address, KUBERNETES_SERVICE_PORT: port } = env
  const outside = 'Outside a pod, name a kubeconfig.'
  if (!address || !port) throw notInPod('KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT are not both set', outside)
  const url = `https://${isIPv6(address) ? `[${address}]` : address}:${port}`
  const server = /^\d+$/.test(port) && URL.canParse(url) ? new URL(url) : undefined
  const host = server?.href === `${server?.origin}/` && normalizeName(hostOf(server))
  if (!server || !host) throw notInPod(`${quoted(url)} is not the address of an API server`, outside)
  const tokenFile = join(folder, 'token')
  await mounted(tokenFile)
  const ca = await mounted(join(folder, 'ca.crt'))
  const route = routeFromEnvironment(server, env)
  return { context: 'in-cluster', server, host, route, tls: { ca }, tokenFile, impersonation: {} }
}

/** Undefined outside a pod, and in one with no service account mounted. */
export async function ownNamespace(folder = ACCOUNT): Promise<string | undefined> {
  return (await readFile(join(folder, 'namespace'), 'utf8').catch(() => '')).trim() || undefined
}

async function mounted(path: string): Promise<string> {
  const hint = 'Give the pod a service account, and set automountServiceAccountToken to true.'
  const text = await readFile(path, 'utf8').catch((error: unknown) => {
    throw notInPod(`cannot read ${path} (${codeOf(error)})`, hint)
  })
  if (text.trim() === '') throw notInPod(`${path} is empty`, hint)
  return text
}
