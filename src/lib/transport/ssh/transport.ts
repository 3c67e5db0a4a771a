import { isIP } from 'node:net'
import { codeOf, messageOf } from '../../errors.js'
import { dial, withTimeout } from '../../net/dial.js'
import { connectionLost, hostPort, lastWords, timedOut, unreachable } from '../failures.js'
import { RootShell } from '../root-shell.js'
import type { Endpoint, Transport } from '../transport.js'
import { Dropped } from './backoff.js'
import type { SshConfig } from './config.js'
import { Connection } from './connection.js'
import { Keyring } from './keyring.js'
import { logIn } from './login.js'
import { explainSkipped, type Route, routeTo } from './route.js'
import type { Shared } from './shared.js'

// A silent jump host must be noticed, to be dialled again. Every wait for a node has a timeout of its own.
const JUMP_PATIENCE = 3
const NODE_PATIENCE = Number.MAX_SAFE_INTEGER

/** The built-in SSH client. */
export class Ssh {
  private readonly keyring: Keyring
  private readonly jumps = new Map<string, Promise<Connection>>()
  private readonly closers = new Set<() => void>()
  private closed = false

  constructor(
    private readonly shared: Shared,
    private readonly config: SshConfig,
  ) {
    this.keyring = new Keyring(shared.questions.prompter, shared.options.timeoutMs)
  }

  async connect(endpoint: Endpoint, pin: string | undefined): Promise<Transport> {
    const route = routeTo(endpoint, this.config)
    const { host, port, user } = route.settings
    const connection = await this.reach(route, pin, NODE_PATIENCE).catch((error: unknown) => {
      throw explainSkipped(error, route)
    })
    const sudo = (endpoint.sudo ?? user !== 'root') ? this.shared.sudo : undefined
    const shell = new RootShell((commandLine) => connection.start(commandLine), user, sudo)
    return {
      host,
      address: connection.address,
      direct: !route.jump && !this.shared.proxy.covers(host, port),
      identity: connection.identity,
      privateInput: true,
      run: (script, timeoutMs) => shell.run(script, timeoutMs),
      tunnel: (to, port, timeoutMs) => withTimeout(connection.forward(to, port), timeoutMs, () => timedOut(timeoutMs)),
      close: async () => connection.close(),
    }
  }

  close(): void {
    this.closed = true
    for (const close of this.closers) close()
  }

  private async reach(route: Route, pin: string | undefined, patience: number): Promise<Connection> {
    const { settings } = route
    const { options, questions, hostKeys } = this.shared
    // First, so that a jump host that is down is the one to be named.
    if (route.jump) await this.jumpHost(route.jump)
    const stop = new AbortController()
    const open = async () => {
      stop.signal.throwIfAborted()
      const connection = await this.open(route)
      const close = () => connection.close()
      this.closers.add(close)
      connection.client.once('close', () => this.closers.delete(close))
      stop.signal.addEventListener('abort', close)
      connection.client.once('close', () => stop.signal.removeEventListener('abort', close))
      if (!stop.signal.aborted && !this.closed) return connection
      close()
      throw connectionLost()
    }
    const login = logIn({ settings, pin, hostKeys, keyring: this.keyring, patience, open, signal: stop.signal })
    const late = () =>
      unreachable(hostPort(settings.host, settings.port), `no answer within ${options.timeoutMs / 1000}s`)
    return questions.within(login, options.timeoutMs, late).catch((error: unknown) => {
      stop.abort()
      throw error
    })
  }

  private async open({ settings: { host, port }, jump }: Route): Promise<Connection> {
    const { options, proxy } = this.shared
    // Where another machine dials, the socket's peer is not the node, and the name is resolved out of sight.
    const literal = isIP(host) ? host : undefined
    if (!jump) {
      const line = await proxy.dial(host, port, options.timeoutMs)
      if (line) return new Connection(line, host, literal)
      const socket = await dial(host, port, options.timeoutMs).catch((error: unknown) => {
        if (codeOf(error) === 'ECONNRESET') throw new Dropped('the connection was reset')
        throw unreachable(hostPort(host, port), lastWords(messageOf(error)), error)
      })
      return new Connection(socket, host, socket.remoteAddress)
    }
    const channel = await (await this.jumpHost(jump)).forward(host, port).catch((error: unknown) => {
      if (codeOf(error) === 'connection-lost') throw new Dropped('the jump host hung up')
      throw codeOf(error) === 'tunnel-refused' ? unreachable(hostPort(host, port), messageOf(error)) : error
    })
    return new Connection(channel, host, literal)
  }

  /** The one connection to a jump host that all nodes behind it share. */
  private async jumpHost(route: Route): Promise<Connection> {
    const label = JSON.stringify(route)
    const reused = this.jumps.has(label)
    const shared = this.jumps.get(label) ?? this.reach(route, undefined, JUMP_PATIENCE)
    this.jumps.set(label, shared)
    const forget = () => this.jumps.get(label) === shared && this.jumps.delete(label)
    const connection = await shared.catch((error: unknown) => {
      // A refused login would only be refused again, for every node, until the operator is banned.
      if (['unreachable', 'proxy-unreachable'].includes(codeOf(error) ?? '')) forget()
      throw error
    })
    if (connection.alive || !reused) return connection
    forget()
    return this.jumpHost(route)
  }
}
