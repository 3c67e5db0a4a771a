import { realpath } from 'node:fs/promises'
import { hostPort } from '../net/dial.js'
import { connectionLost } from './failures.js'
import { lazy } from './lazy.js'
import { PromptClock, type Prompter } from './prompt-clock.js'
import type { ProxyChoice } from './proxy/choice.js'
import { ProxyDialer, type StoredCredentials } from './proxy/dialer.js'
import { SshProxy } from './proxy/ssh-proxy.js'
import { SudoPassword } from './sudo.js'
import type { Endpoint, Transport, TransportOptions } from './transport.js'

export interface ConnectorOptions extends TransportOptions {
  /** Absent without a terminal. */
  prompter?: Prompter | undefined
  /** Without it SSH is direct, whatever HTTPS_PROXY says. */
  sshProxy?: ProxyChoice | undefined
  storedCredentials?: StoredCredentials | undefined
}

/** Opens transports for one command, and holds what they share: bastion connections, keys, passwords. */
export interface Connector {
  /** `pin` is the identity seen at first contact. Another machine is refused before it is sent anything. */
  connect(endpoint: Endpoint, pin: string | undefined): Promise<Transport>
  /** Where an endpoint leads, such as "host:port", without dialling. Two nodes must not share it. */
  destination(endpoint: Endpoint): Promise<string>
  /** Whether the first hop goes through a proxy. The node's ports are then probably closed to this machine. */
  isProxied(endpoint: Endpoint): Promise<boolean>
  /** Shared with every other user of a proxy, so that its password is asked for and tried once. */
  readonly proxies: ProxyDialer
  close(): Promise<void>
}

/** Each transport is loaded when a node first needs it: ssh2 and execa are slow to import. */
export function createConnector(options: ConnectorOptions): Connector {
  const clock = new PromptClock(options.prompter)
  const sudo = new SudoPassword(clock.prompter)
  const proxies = new ProxyDialer(clock, options.storedCredentials)
  const proxy = new SshProxy(options.sshProxy, proxies)
  const suggestProxy = (error: unknown) => Promise.reject(proxy.suggest(error))
  const config = lazy(async () => new (await import('./ssh/config.js')).SshConfig())
  const hostKeys = lazy(async () => new (await import('./ssh/host-keys.js')).HostKeys(options, clock.prompter))
  const services = async () => ({ options, clock, sudo, proxy, hostKeys: await hostKeys() })
  const ssh = lazy(async () => new (await import('./ssh/transport.js')).BuiltInSsh(await services(), await config()))
  const openssh = lazy(async () => new (await import('./openssh/transport.js')).OpenSsh(await services()))
  const qga = lazy(async () => new (await import('./guest/qga.js')).Qga(options.timeoutMs))
  const open = new Set<Transport>()
  let closed = false

  async function openTransport(endpoint: Endpoint, pin: string | undefined): Promise<Transport> {
    switch (endpoint.via) {
      case 'ssh':
        return (await ssh()).connect(endpoint, pin).catch(suggestProxy)
      case 'openssh':
        return (await openssh()).connect(endpoint, pin).catch(suggestProxy)
      case 'local':
        return (await import('./local.js')).openLocal(endpoint, pin, sudo)
      case 'qga':
        return (await qga()).connect(endpoint.target, pin)
      case 'kubevirt':
        return (await import('./guest/kubevirt.js')).openKubeVirt(endpoint.target, pin, options)
    }
  }

  return {
    async connect(endpoint, pin) {
      const opened = await openTransport(endpoint, pin)
      const transport: Transport = {
        ...opened,
        close: async () => (open.delete(transport) ? opened.close() : undefined),
      }
      open.add(transport)
      if (!closed) return transport
      await transport.close()
      throw connectionLost()
    },
    async destination(endpoint) {
      if (endpoint.via === 'local') return '127.0.0.1:local'
      if (endpoint.via === 'qga') return realpath(endpoint.target).catch(() => endpoint.target)
      if (endpoint.via === 'kubevirt') return endpoint.target
      const { host, port } = (await config()).resolve({ ...endpoint, host: endpoint.target })
      return hostPort(host, port)
    },
    async isProxied(endpoint) {
      if (!proxy.isChosen || (endpoint.via !== 'ssh' && endpoint.via !== 'openssh')) return false
      const { bastionOf } = await import('./ssh/route.js')
      const { host, port } = (await config()).resolve(bastionOf(endpoint) ?? { ...endpoint, host: endpoint.target })
      return proxy.covers(host, port)
    },
    proxies,
    async close() {
      closed = true
      await Promise.all([...open].map((transport) => transport.close()))
      await Promise.allSettled([ssh, openssh].map(async ({ started }) => (await started)?.close()))
    },
  }
}
