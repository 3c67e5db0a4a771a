import { isIP } from 'node:net'
import { codeOf, messageOf } from '../../errors.js'
import { dial, hostPort, withTimeout } from '../../net/dial.js'
import { connectionLost, lastLines, timedOut, unreachable } from '../failures.js'
import type { Endpoint, Transport } from '../transport.js'
import { LoginDropped } from './backoff.js'
import type { SshConfig } from './config.js'
import { Connection } from './connection.js'
import { Keyring } from './keyring.js'
import { logIn } from './login.js'
import { explainSkipped, routeTo, type SshRoute } from './route.js'
import { logInWithin, rootShell, type SshServices } from './services.js'

// A dead jump host must be detected so that it is dialled again. A node need not be: every wait for it has a timeout.
const JUMP_MISSED_KEEPALIVES = 3
const NODE_MISSED_KEEPALIVES = Number.MAX_SAFE_INTEGER

/** The built-in SSH client. */
export class BuiltInSsh {
  private readonly keyring: Keyring
  private readonly jumps = new Map<string, Promise<Connection>>()
  private readonly connections = new Set<Connection>()
  private closed = false

  constructor(
    private readonly services: SshServices,
    private readonly config: SshConfig,
  ) {
    this.keyring = new Keyring(services.clock.prompter, services.options.timeoutMs)
  }

  async connect(endpoint: Endpoint, pin: string | undefined): Promise<Transport> {
    const route = routeTo(endpoint, this.config)
    const { host, port, user } = route.settings
    const connection = await this.logInTo(route, pin, NODE_MISSED_KEEPALIVES).catch((error: unknown) => {
      throw explainSkipped(error, route)
    })
    const shell = rootShell(this.services, endpoint, user, (commandLine) => connection.start(commandLine))
    return {
      host,
      address: connection.address,
      direct: !route.jump && !this.services.proxy.covers(host, port),
      identity: connection.identity,
      privateInput: true,
      run: (script, timeoutMs) => shell.run(script, timeoutMs),
      tunnel: (to, port, timeoutMs) => withTimeout(connection.forward(to, port), timeoutMs, () => timedOut(timeoutMs)),
      close: async () => connection.close(),
    }
  }

  close(): void {
    this.closed = true
    for (const connection of this.connections) connection.close()
  }

  private async logInTo(route: SshRoute, pin: string | undefined, maxMissedKeepalives: number): Promise<Connection> {
    // Connect to the jump host first, so that the error names it if it is down.
    if (route.jump) await this.jumpHost(route.jump)
    const { settings } = route
    const { hostKeys } = this.services
    return logInWithin(this.services, settings, (signal) => {
      const open = () => this.openTracked(route, signal)
      return logIn({ settings, pin, hostKeys, keyring: this.keyring, maxMissedKeepalives, open, signal })
    })
  }

  /** Opens a connection that closes when `signal` aborts or this client closes. */
  private async openTracked(route: SshRoute, signal: AbortSignal): Promise<Connection> {
    signal.throwIfAborted()
    const connection = await this.open(route)
    const close = () => connection.close()
    this.connections.add(connection)
    signal.addEventListener('abort', close)
    connection.client.once('close', () => {
      this.connections.delete(connection)
      signal.removeEventListener('abort', close)
    })
    if (!signal.aborted && !this.closed) return connection
    close()
    throw connectionLost()
  }

  private async open({ settings: { host, port }, jump }: SshRoute): Promise<Connection> {
    const { options, proxy } = this.services
    // Behind a proxy or jump host, the socket's peer is not the node, and the name is resolved elsewhere.
    const literal = isIP(host) ? host : undefined
    if (!jump) {
      const tunnel = await proxy.dial(host, port, options.timeoutMs)
      if (tunnel) return new Connection(tunnel, host, literal)
      const socket = await dial(host, port, options.timeoutMs).catch((error: unknown) => {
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
    const reused = this.jumps.has(label)
    const services = this.jumps.get(label) ?? this.logInTo(route, undefined, JUMP_MISSED_KEEPALIVES)
    this.jumps.set(label, services)
    const forget = () => this.jumps.get(label) === services && this.jumps.delete(label)
    const connection = await services.catch((error: unknown) => {
      // A refused login is not retried: repeating it for every node could get the operator banned.
      if (['unreachable', 'proxy-unreachable'].includes(codeOf(error) ?? '')) forget()
      throw error
    })
    if (connection.alive || !reused) return connection
    forget()
    return this.jumpHost(route)
  }
}
