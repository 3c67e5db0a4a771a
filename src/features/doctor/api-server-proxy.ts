import type { KubeClient } from '../../lib/kube/client.js'
import { flagValues } from '../../lib/kube/container.js'
import { at, listAt, textAt } from '../../lib/kube/json.js'
import { configMapPath, KUBE_SYSTEM } from '../../lib/kube/object.js'
import { noProxyMatcher } from '../../lib/net/no-proxy.js'
import { redacted } from '../../lib/net/proxy.js'
import { listed, plural, shorten } from '../../lib/text.js'
import type { ApiServerPod } from '../trust/index.js'
import type { Audit } from './audit.js'
import { addressTypesOf, dialledAddresses, type KubeletEndpoint } from './kubelet-probe.js'

const CHECK = 'api-server-proxy'
const UNKNOWN = Symbol('unknown')
type Value = string | typeof UNKNOWN
type Environment = Map<string, Value>

const PROXY_VARIABLES = ['HTTPS_PROXY', 'https_proxy', 'NO_PROXY', 'no_proxy']

const SHOWS_PASSWORD =
  "API servers have a proxy's credentials in their pod, for all who may read pods in kube-system. " +
  'Take them out of kube-apiserver.yaml and of the manifests beside it, and change the password'

function notePasswords(audit: Audit, { node, container }: ApiServerPod): void {
  // kubeadm copies every variable whose name ends in _proxy.
  const names = listAt(container, 'env').flatMap((variable) => {
    const [name = '', value = ''] = [textAt(variable, 'name'), textAt(variable, 'value')]
    return /(?<!^no)_proxy$/i.test(name) && /:.*@/s.test(value.replace(/^\w+:\/\/|\$\(\w+\)@/g, '')) ? name : []
  })
  if (names.length > 0) audit.note(CHECK, 'advice', SHOWS_PASSWORD, node, listed(names))
}

/** Kubelets are dialled by HTTPS, and the API server's client for them follows its environment by Go's rules. */
export async function checkApiServerProxy(audit: Audit, pod: ApiServerPod, kubelets: readonly KubeletEndpoint[]) {
  const { node, container, commandLine } = pod
  notePasswords(audit, pod)
  const env = await environmentOf(audit.client, container)
  // Upper case wins, unless it is empty.
  const [proxy, noProxy = ''] = ['HTTPS_PROXY', 'NO_PROXY'].map((name) => env.get(name) || env.get(name.toLowerCase()))
  if (!proxy) return
  const direct = noProxyMatcher(noProxy === UNKNOWN ? '' : noProxy)
  const addressTypes = addressTypesOf(commandLine)
  const proxied = kubelets.flatMap((kubelet) =>
    dialledAddresses([addressTypes], kubelet)
      .filter((host) => !direct(host, kubelet.port))
      .map((host) => (host === kubelet.name ? host : `${kubelet.name} at ${host}`)),
  )
  if (proxied.length === 0) {
    audit.note(CHECK, 'ok', "API servers' NO_PROXY covers every kubelet", node)
  } else if (proxy === UNKNOWN || noProxy === UNKNOWN) {
    const message = 'whether API servers dial kubelets through a proxy could not be checked'
    const name = proxy === UNKNOWN ? 'HTTPS_PROXY' : 'NO_PROXY'
    audit.note(CHECK, 'unchecked', message, node, `${name} is unknown: it may come from a source that was not read`)
  } else {
    // An egress selector does not bypass the proxy: the proxy is then dialled through it.
    const selector = flagValues(commandLine, 'egress-selector-config-file').length > 0 ? ', egress selector or not' : ''
    const which = `${plural(proxied.length, 'kubelet')} of ${kubelets.length}${selector}: ${listed(proxied, 5)}`
    audit.report(CHECK, node, `${shorten(redacted(proxy), 100)} gets ${which}`)
  }
}

/** As the kubelet builds it: envFrom, then env, and the last of a name counts. Secrets are not read. */
async function environmentOf(client: KubeClient, container: unknown): Promise<Environment> {
  const dataOf = async (reference: unknown): Promise<unknown> => {
    const name = textAt(reference, 'name')
    if (!name) return UNKNOWN
    const map = await client.find(configMapPath(KUBE_SYSTEM, encodeURIComponent(name))).catch(() => UNKNOWN)
    return map === UNKNOWN || (!map && at(reference, 'optional') !== true) ? UNKNOWN : at(map, 'data')
  }
  const env: Environment = new Map()
  const take = (name: string, data: unknown, key: string): void => {
    const value = data === UNKNOWN ? UNKNOWN : at(data, key)
    if (value === UNKNOWN || typeof value === 'string') env.set(name, value)
  }
  for (const source of listAt(container, 'envFrom')) {
    const [prefix = '', data] = [textAt(source, 'prefix'), await dataOf(at(source, 'configMapRef'))]
    for (const name of PROXY_VARIABLES) if (name.startsWith(prefix)) take(name, data, name.slice(prefix.length))
  }
  for (const variable of listAt(container, 'env')) {
    const name = textAt(variable, 'name') ?? ''
    const reference = at(variable, 'valueFrom', 'configMapKeyRef')
    if (at(variable, 'valueFrom')) take(name, await dataOf(reference), textAt(reference, 'key') ?? '')
    else env.set(name, expanded(textAt(variable, 'value') ?? '', env, listAt(container, 'envFrom').length > 0))
  }
  return env
}

/** $(NAME) stands for an earlier variable. */
function expanded(text: string, env: Environment, hasEnvFrom: boolean): Value {
  let known = true
  const value = text.replace(/\$\$|\$\((\w+)\)/g, (whole, name?: string) => {
    if (name === undefined) return '$'
    const earlier = env.get(name) ?? (hasEnvFrom ? UNKNOWN : whole)
    if (earlier !== UNKNOWN) return earlier
    known = false
    return ''
  })
  return known ? value : UNKNOWN
}
