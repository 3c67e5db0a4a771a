import { realpath } from 'node:fs/promises'
import { connectionLost, hostPort } from './failures.js'
import { PromptClock } from './prompt-clock.js'
import { ProxyDialer } from './proxy/dialer.js'
import { SshProxy } from './proxy/ssh-proxy.js'
import { SudoPassword } from './sudo.js'
import type { Connector, ConnectorOptions, Endpoint, Transport } from './transport.js'

/** Each transport is loaded when a node first needs it: ssh2 and execa are slow to import. */
export function createConnector(options: ConnectorOptions): Connector {
  const questions = new PromptClock(options.prompter)
  const sudo = new SudoPassword(questions.prompter)
  const proxies = new ProxyDialer(questions, options.storedCredentials)
  const proxy = new SshProxy(options.sshProxy, proxies)
  const suggestProxy = (error: unknown) => Promise.reject(proxy.suggest(error))
  const config = once(async () => new (await import('./ssh/config.js')).SshConfig())
  const hostKeys = once(async () => new (await import('./ssh/host-keys.js')).HostKeys(options, questions.prompter))
  const shared = async () => ({ options, questions, sudo, proxy, hostKeys: await hostKeys.get() })
  const ssh = once(async () => new (await import('./ssh/transport.js')).Ssh(await shared(), await config.get()))
  const openssh = once(async () => new (await import('./openssh/transport.js')).OpenSsh(await shared()))
  const qga = once(async () => new (await import('./guest/qga.js')).Qga(options.timeoutMs))
  const open = new Set<Transport>()
  let closed = false

  async function reach(endpoint: Endpoint, pin: string | undefined): Promise<Transport> {
    switch (endpoint.via) {
      case 'ssh':
        return (await ssh.get()).connect(endpoint, pin).catch(suggestProxy)
      case 'openssh':
        return (await openssh.get()).connect(endpoint, pin).catch(suggestProxy)
      case 'local':
        return (await import('./local.js')).openLocal(endpoint, pin, sudo)
      case 'qga':
        return (await qga.get()).connect(endpoint.target, pin)
      case 'kubevirt':
        return (await import('./guest/kubevirt.js')).openKubeVirt(endpoint.target, pin, options)
    }
  }

  return {
    async connect(endpoint, pin) {
      const line = await reach(endpoint, pin)
      const transport: Transport = { ...line, close: async () => (open.delete(transport) ? line.close() : undefined) }
      open.add(transport)
      if (!closed) return transport
      await transport.close()
      throw connectionLost()
    },
    async destination(endpoint) {
      if (endpoint.via === 'local') return '127.0.0.1:local'
      if (endpoint.via === 'qga') return realpath(endpoint.target).catch(() => endpoint.target)
      if (endpoint.via === 'kubevirt') return endpoint.target
      const { host, port } = (await config.get()).resolve({ ...endpoint, host: endpoint.target })
      return hostPort(host, port)
    },
    async isProxied(endpoint) {
      if (!proxy.isChosen || (endpoint.via !== 'ssh' && endpoint.via !== 'openssh')) return false
      const { bastionOf } = await import('./ssh/route.js')
      const { host, port } = (await config.get()).resolve(bastionOf(endpoint) ?? { ...endpoint, host: endpoint.target })
      return proxy.covers(host, port)
    },
    proxies,
    async close() {
      closed = true
      await Promise.all([...open].map((transport) => transport.close()))
      await Promise.allSettled([ssh, openssh].map(async ({ made }) => (await made)?.close()))
    },
  }
}

function once<T>(make: () => Promise<T>): { made?: Promise<T>; get(): Promise<T> } {
  return {
    get() {
      this.made ??= make()
      return this.made
    },
  }
}
