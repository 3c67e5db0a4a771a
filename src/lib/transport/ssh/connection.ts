import { Socket } from 'node:net'
import { constants } from 'node:os'
import type { Duplex } from 'node:stream'
import ssh2, { type Algorithms, type ClientChannel, type ServerHostKeyAlgorithm } from 'ssh2'
import { CertletError, codeOf, tryOr } from '../../errors.js'
import { hostPort } from '../../net/dial.js'
import type { Command } from '../command.js'
import { connectionLost, lastLines, noForwarding, tunnelRefused } from '../failures.js'
import type { Authentication } from './authentication.js'
import type { HostSettings } from './config.js'
import { loginRefused } from './keyring.js'
import { LoginDropped } from './services.js'
import { algorithmsOf, keyLine } from './wire.js'

const OPEN_CONNECT_FAILED = 2
const KEEPALIVE_MS = 15_000

// Strong ones only. The large Diffie-Hellman groups are slow and go last; the rest cost about the same.
const ALGORITHMS: Algorithms = {
  kex: [
    'curve25519-sha256',
    'curve25519-sha256@libssh.org',
    'ecdh-sha2-nistp256',
    'ecdh-sha2-nistp384',
    'ecdh-sha2-nistp521',
    'diffie-hellman-group14-sha256',
    'diffie-hellman-group16-sha512',
    'diffie-hellman-group-exchange-sha256',
  ],
  cipher: [
    'aes128-gcm@openssh.com',
    'aes256-gcm@openssh.com',
    'aes128-ctr',
    'aes256-ctr',
    'chacha20-poly1305@openssh.com',
  ],
  hmac: ['hmac-sha2-256-etm@openssh.com', 'hmac-sha2-512-etm@openssh.com', 'hmac-sha2-256', 'hmac-sha2-512'],
  compress: ['none'],
}

interface Handshake {
  hostKeyTypes: string[]
  /** Throws unless the host key is trusted. */
  verify(key: string): Promise<void>
  /** Keepalives that may go unanswered before the connection counts as dead. */
  maxMissedKeepalives: number
}

/** One ssh2 client, and the stream under it. */
export class Connection {
  private readonly client = new ssh2.Client()
  /** The host key, once it has been verified. */
  identity = ''
  alive = true

  constructor(
    private readonly stream: Duplex,
    private readonly host: string,
    readonly address: string | undefined,
  ) {
    if (stream instanceof Socket) batchWrites(stream)
    this.client.on('error', (error) => {
      if (error.level !== 'agent') this.close()
    })
    this.client.on('end', () => this.close())
    this.client.on('close', () => this.close())
  }

  logIn(authentication: Authentication, { hostKeyTypes, verify, maxMissedKeepalives }: Handshake): Promise<void> {
    const { settings, notes } = authentication
    return new Promise((resolve, reject) => {
      const fail = (error: unknown) => {
        reject(error)
        this.close()
      }
      this.client.once('ready', resolve)
      this.client.once('close', () => fail(new LoginDropped('the connection closed')))
      this.client.on('error', (error) => {
        if (codeOf(error) === 'cancelled') fail(error)
        else if (error.level === 'agent') notes.add(error.message)
        else if (error.level === 'handshake') fail(handshakeFailed(settings, error))
        else fail(new LoginDropped(lastLines(error.message)))
      })
      this.client.connect({
        sock: this.stream,
        username: settings.user,
        algorithms: { ...ALGORITHMS, serverHostKey: hostKeyTypes.flatMap(algorithmsOf) as ServerHostKeyAlgorithm[] },
        readyTimeout: 0,
        keepaliveInterval: KEEPALIVE_MS,
        keepaliveCountMax: maxMissedKeepalives,
        authHandler: (allowed: ssh2.AuthenticationType[] | null, _partial: boolean, next: ssh2.NextAuthHandler) => {
          const method = this.alive && authentication.offer(allowed)
          if (method) next(method)
          else fail(loginRefused(settings, notes))
        },
        hostVerifier: (blob: Buffer, answer: (trusted: boolean) => void) => {
          const key = keyLine(blob)
          if (this.identity) return answer(key === this.identity)
          const trust = () => {
            this.identity = key
            if (this.alive) answer(true)
          }
          verify(key).then(trust).catch(fail)
        },
      })
    })
  }

  start(commandLine: string): Promise<Command> {
    return this.request((resolve, reject) => {
      this.client.exec(commandLine, (error, channel) => (error ? reject(error) : resolve(commandOn(channel))))
    })
  }

  forward(host: string, port: number): Promise<Duplex> {
    return this.request((resolve, reject) => {
      this.client.forwardOut('127.0.0.1', 0, host, port, (error, channel) => {
        if (!error) resolve(channel)
        else if (!('reason' in error) || typeof error.reason !== 'number') reject(error)
        else if (error.reason === OPEN_CONNECT_FAILED) reject(tunnelRefused(this.host, host, port))
        else reject(noForwarding(this.host))
      })
    })
  }

  /** Sends a disconnect without waiting for a reply, because the link may be dead. */
  close(): void {
    if (!this.alive) return
    this.alive = false
    // After a protocol error, ssh2 can send nothing more.
    tryOr(undefined, () => this.client.end())
    this.stream.resume().destroy()
    // A jump host's channel closes only when the far side agrees, and ssh2 fails what is pending only on this event.
    if ('eof' in this.stream) setImmediate(() => this.stream.emit('close'))
  }

  /** Any other error of ssh2's, thrown or passed on, means that the connection has ended. */
  private request<T>(send: (resolve: (result: T) => void, reject: (error: Error) => void) => void): Promise<T> {
    if (!this.alive) return Promise.reject(connectionLost())
    return new Promise(send).catch((error) => Promise.reject(error instanceof CertletError ? error : connectionLost()))
  }
}

/** ssh2 writes a packet in three pieces. Without Nagle's algorithm, each would be a system call and a TCP segment. */
function batchWrites(socket: Socket): void {
  const write = socket.write.bind(socket)
  socket.write = (data: Uint8Array | string) => {
    if (!socket.writableCorked) {
      socket.cork()
      process.nextTick(() => socket.uncork())
    }
    return write(data)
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

function handshakeFailed({ host, port }: HostSettings, error: Error): CertletError {
  return new CertletError(
    'ssh-handshake',
    `no SSH session with ${lastLines(hostPort(host, port))}: ${lastLines(error.message)}`,
    "The system's ssh knows more algorithms: try --via openssh.",
  )
}
