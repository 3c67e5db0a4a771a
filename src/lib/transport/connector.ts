import { setMaxListeners } from 'node:events'
import { realpath } from 'node:fs/promises'
import { memoize } from '../memoize.js'
import { hostPort } from '../net/dial.js'
import { connectionLost } from './failures.js'
import { PromptClock } from './prompt-clock.js'
import { isProxy, ProxyDialer, proxyTo, suggestProxy } from './proxy.js'
import { SudoPassword } from './root-shell.js'
import type { ConnectorOptions, Endpoint, OpenTransport, Transport } from './transport.js'

export type Connector = ReturnType<typeof createConnector>

/** Opens transports for one command, and holds what they share: bastion connections, keys, passwords. */
export function createConnector(options: ConnectorOptions) {
  const clock = new PromptClock(options.prompter)
  const sudo = new SudoPassword(clock.prompter)
  const proxies = new ProxyDialer(clock, options.storedCredentials)
  const lifetimes = new Set<AbortController>()
  let closed = false

  // Each transport is loaded when a node first needs it: ssh2 and execa are slow to import.
  const config = memoize(async () => new (await import('./ssh/config.js')).SshConfig())
  const hostKeys = memoize(async () => new (await import('./ssh/host-keys.js')).HostKeys(options, clock.prompter))
  const services = async () => ({ options, clock, sudo, proxies, newLifetime, hostKeys: await hostKeys() })
  const ssh = memoize(async () => new (await import('./ssh/transport.js')).BuiltInSsh(await services(), await config()))
  const openssh = memoize(async () => new (await import('./openssh/transport.js')).OpenSsh(await services()))
  const qga = memoize(async () => new (await import('./guest/qga.js')).Qga(options.timeoutMs))
  const loadPods = async () => new (await import('./pod/transport.js')).NodePods(options.pod, options.timeoutMs)
  let pods: ReturnType<typeof loadPods> | undefined

  /** Aborting it closes all that was opened with its signal. The connector does that at the latest when it closes. */
  function newLifetime(): AbortController {
    if (closed) throw connectionLost()
    const lifetime = new AbortController()
    setMaxListeners(0, lifetime.signal)
    lifetimes.add(lifetime)
    lifetime.signal.addEventListener('abort', () => lifetimes.delete(lifetime))
    return lifetime
  }

  async function open(endpoint: Endpoint, pin: string | undefined, signal: AbortSignal): Promise<OpenTransport> {
    const withProxyHint = (error: unknown) => Promise.reject(suggestProxy(options.sshProxy, error))
    switch (endpoint.via) {
      case 'ssh':
        return (await ssh()).connect(endpoint, pin, signal).catch(withProxyHint)
      case 'openssh':
        return (await openssh()).connect(endpoint, pin, signal).catch(withProxyHint)
      case 'local':
        return (await import('./local.js')).openLocal(endpoint, pin, sudo)
      case 'pod':
        pods ??= loadPods()
        return (await pods).connect(endpoint.target, pin, signal)
      case 'qga':
        return (await qga()).connect(endpoint.target, pin, signal)
      case 'kubevirt':
        return (await import('./guest/kubevirt.js')).openKubeVirt(endpoint.target, pin, options, signal)
    }
  }

  return {
    /** Shared with every other user of a proxy, so that its password is asked for and tried once. */
    proxies,

    /** `pin` is the identity seen at first contact. Another machine is refused before it is sent anything. */
    async connect(endpoint: Endpoint, pin: string | undefined): Promise<Transport> {
      const lifetime = newLifetime()
      try {
        const opened = await open(endpoint, pin, lifetime.signal)
        lifetime.signal.throwIfAborted()
        const close = async (): Promise<void> => {
          lifetime.abort()
          await opened.close?.()
        }
        return { ...opened, close }
      } catch (error) {
        lifetime.abort()
        throw closed ? connectionLost() : error
      }
    },

    /** Where an endpoint leads, such as "host:port", without dialling. Two nodes must not share it. */
    async destination(endpoint: Endpoint): Promise<string> {
      if (endpoint.via === 'local') return '127.0.0.1:local'
      if (endpoint.via === 'qga') return realpath(endpoint.target).catch(() => endpoint.target)
      if (endpoint.via === 'kubevirt' || endpoint.via === 'pod') return endpoint.target
      const { host, port } = (await config()).resolve({ ...endpoint, host: endpoint.target })
      return hostPort(host, port)
    },

    /** Whether the first hop goes through a proxy. The node's ports are then probably closed to this machine. */
    async isProxied(endpoint: Endpoint): Promise<boolean> {
      if (!isProxy(options.sshProxy) || (endpoint.via !== 'ssh' && endpoint.via !== 'openssh')) return false
      const { bastionOf } = await import('./ssh/route.js')
      const { host, port } = (await config()).resolve(bastionOf(endpoint) ?? { ...endpoint, host: endpoint.target })
      return proxyTo(options.sshProxy, host, port) !== undefined
    },

    async close(): Promise<void> {
      closed = true
      for (const lifetime of lifetimes) lifetime.abort()
      await (await pods)?.close()
    },
  }
}
