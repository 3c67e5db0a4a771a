import { isIP } from 'node:net'
import { codeOf, messageOf } from '../../errors.js'
import { dial, hostPort, withTimeout } from '../../net/dial.js'
import { closeOnAbort, lastLines, timedOut, unreachable } from '../failures.js'
import { proxyTo } from '../proxy.js'
import { rootShell } from '../root-shell.js'
import type { Endpoint, OpenTransport } from '../transport.js'
import { Authentication } from './authentication.js'
import type { SshConfig } from './config.js'
import { Connection } from './connection.js'
import { Keyring } from './keyring.js'
import { explainSkipped, routeTo, type SshRoute } from './route.js'
import { backOff, dialByProxy, LoginDropped, loginWithin, type SshServices, sudoFor } from './services.js'

// A dead jump host must be detected so that it is dialled again. A node need not be: every wait for it has a timeout.
const JUMP_MISSED_KEEPALIVES = 3
const NODE_MISSED_KEEPALIVES = Number.MAX_SAFE_INTEGER

/** The built-in SSH client. */
export class BuiltInSsh {
  private readonly keyring: Keyring
  private readonly jumps = new Map<string, Promise<Connection>>()

  constructor(
    private readonly services: SshServices,
    private readonly config: SshConfig,
  ) {
    this.keyring = new Keyring(services.clock.prompter, services.options.timeoutMs)
  }

  async connect(endpoint: Endpoint, pin: string | undefined, signal: AbortSignal): Promise<OpenTransport> {
    const route = await routeTo(endpoint, this.config)
    const { host, port, user } = route.settings
    const connection = await this.reach(route, pin, NODE_MISSED_KEEPALIVES, signal).catch((error: unknown) => {
      throw explainSkipped(error, route)
    })
    return {
      host,
      address: connection.address,
      direct: !route.jump && !proxyTo(this.services.options.sshProxy, host, port),
      identity: connection.identity,
      privateInput: true,
      run: rootShell((line) => connection.start(line), user, sudoFor(this.services, endpoint, user)),
      tunnel: (to, port, timeoutMs) => withTimeout(connection.forward(to, port), timeoutMs, () => timedOut(timeoutMs)),
    }
  }

  private async reach(route: SshRoute, pin: string | undefined, maxMissedKeepalives: number, signal: AbortSignal) {
    // Connect to the jump host first, so that the error names it if it is down.
    if (route.jump) await this.jumpHost(route.jump)
    return loginWithin(this.services, route.settings, this.logIn(route, pin, maxMissedKeepalives, signal))
  }

  /** Connects, again if necessary, until the host has accepted a key or refused them all. */
  private async logIn(route: SshRoute, pin: string | undefined, maxMissedKeepalives: number, signal: AbortSignal) {
    const { settings } = route
    const { hostKeys } = this.services
    const notes = new Set<string>()
    const authentication = new Authentication(settings, await this.keyring.keysFor(settings, notes), notes)
    const verify = (key: string) => hostKeys.verify(settings, key, pin, 'ssh')
    for (let retries = 0; ; ) {
      signal.throwIfAborted()
      const hostKeyTypes = hostKeys.preferredTypes(settings, pin)
      try {
        const connection = await this.open(route)
        closeOnAbort(signal, () => connection.close())
        await connection.logIn(authentication, { hostKeyTypes, verify, maxMissedKeepalives })
        if (authentication.current) this.keyring.accepted.add(authentication.current)
        return connection
      } catch (error) {
        // The search for a key that did not match may turn up a hashed line with another type of key.
        const prefersAnother = hostKeys.preferredTypes(settings, pin)[0] !== hostKeyTypes[0]
        if (codeOf(error) === 'host-key-changed' && prefersAnother) continue
        if (!(error instanceof LoginDropped)) throw error
        const progressed = authentication.resume(/too many auth/i.test(error.message))
        if (!progressed) await backOff(error, retries++, settings, signal)
      }
    }
  }

  private async open({ settings: { host, port }, jump }: SshRoute): Promise<Connection> {
    // Behind a proxy or jump host, the socket's peer is not the node, and the name is resolved elsewhere.
    const literal = isIP(host) ? host : undefined
    if (!jump) {
      const tunnel = await dialByProxy(this.services, { host, port })
      if (tunnel) return new Connection(tunnel, host, literal)
      const socket = await dial(host, port, this.services.options.timeoutMs).catch((error: unknown) => {
        if (codeOf(error) === 'ECONNRESET') throw new LoginDropped('the connection was reset')
        throw unreachable(hostPort(host, port), lastLines(messageOf(error)), error)
      })
      return new Connection(socket, host, socket.remoteAddress)
    }
    const channel = await (await this.jumpHost(jump)).forward(host, port).catch((error: unknown) => {
      if (codeOf(error) === 'connection-lost') throw new LoginDropped('the jump host hung up')
      throw codeOf(error) === 'tunnel-refused' ? unreachable(hostPort(host, port), messageOf(error)) : error
    })
    return new Connection(channel, host, literal)
  }

  /** The one connection to a jump host that all nodes behind it share. */
  private async jumpHost(route: SshRoute): Promise<Connection> {
    const label = JSON.stringify(route)
    const earlier = this.jumps.get(label)
    if (earlier) {
      const connection = await earlier
      if (connection.alive) return connection
      if (this.jumps.get(label) !== earlier) return this.jumpHost(route)
    }
    const lifetime = this.services.newLifetime()
    const login = this.reach(route, undefined, JUMP_MISSED_KEEPALIVES, lifetime.signal)
    this.jumps.set(label, login)
    return login.catch((error: unknown) => {
      lifetime.abort()
      // A refused login is not retried: repeating it for every node could get the operator banned.
      if (['unreachable', 'proxy-unreachable'].includes(codeOf(error) ?? '')) this.jumps.delete(label)
      throw error
    })
  }
}
