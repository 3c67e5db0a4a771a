import { constants } from 'node:os'
import type { Duplex } from 'node:stream'
import ssh2, { type ClientChannel, type ConnectConfig } from 'ssh2'
import type { Command } from '../command.js'
import { connectionLost, noForwarding, tunnelRefused } from '../failures.js'

const OPEN_CONNECT_FAILED = 2

/** One ssh2 client, and the stream under it. */
export class Connection {
  readonly client = new ssh2.Client()
  /** The host key, once it has been verified. */
  identity = ''
  alive = true

  constructor(
    private readonly stream: Duplex,
    readonly host: string,
    readonly address: string | undefined,
  ) {
    this.client.on('error', (error) => {
      if (error.level !== 'agent') this.close()
    })
    this.client.on('end', () => this.close())
    this.client.on('close', () => this.close())
  }

  begin(config: ConnectConfig): void {
    this.client.connect({ ...config, sock: this.stream })
  }

  start(commandLine: string): Promise<Command> {
    return this.request((resolve, reject) => {
      this.client.exec(commandLine, (error, channel) =>
        error ? reject(connectionLost()) : resolve(commandOn(channel)),
      )
    })
  }

  forward(host: string, port: number): Promise<Duplex> {
    return this.request((resolve, reject) => {
      this.client.forwardOut('127.0.0.1', 0, host, port, (error, channel) => {
        if (!error) resolve(channel)
        else if (!('reason' in error) || typeof error.reason !== 'number') reject(connectionLost())
        else if (error.reason === OPEN_CONNECT_FAILED) reject(tunnelRefused(this.host, host, port))
        else reject(noForwarding(this.host))
      })
    })
  }

  /** Sends a disconnect without waiting for a reply, because the link may be dead. */
  close(): void {
    if (!this.alive) return
    this.alive = false
    try {
      this.client.end()
    } catch {
      // After a protocol error, ssh2 can send nothing more.
    }
    this.stream.resume().destroy()
    // A jump host's channel closes only when the far side agrees, and ssh2 fails what is pending only on this event.
    if ('eof' in this.stream) setImmediate(() => this.stream.emit('close'))
  }

  private request<T>(send: (resolve: (result: T) => void, reject: (error: Error) => void) => void): Promise<T> {
    return new Promise((resolve, reject) => {
      try {
        if (this.alive) send(resolve, reject)
        else reject(connectionLost())
      } catch {
        reject(connectionLost())
      }
    })
  }
}

function commandOn(channel: ClientChannel): Command {
  const errorsRead = new Promise((resolve) => channel.stderr.once('close', resolve))
  const exited = new Promise<number>((resolve, reject) => {
    channel.once('close', (code: number | null | undefined, signal?: keyof typeof constants.signals) => {
      if (code === undefined) reject(connectionLost())
      else errorsRead.then(() => resolve(code ?? 128 + ((signal && constants.signals[signal]) || 0)))
    })
  })
  return { stdin: channel, stdout: channel, stderr: channel.stderr, exited, abandon: () => channel.destroy() }
}
