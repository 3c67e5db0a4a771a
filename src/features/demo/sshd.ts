import { EventEmitter } from 'node:events'
import { connect, type Socket } from 'node:net'
import { pipeline } from 'node:stream'
import ssh2, {
  type AuthContext,
  type Connection,
  type ParsedKey,
  type ServerChannel,
  type TcpipRequestInfo,
} from 'ssh2'
import { Listener, LOOPBACK } from './listener.js'
import { newSshKey } from './ssh-key.js'

interface SshdOptions {
  authorizedKey: ParsedKey
  run(command: string, channel: ServerChannel): void
  /** The loopback port that a forwarding request is connected to. Undefined refuses the request. */
  forwardPort(host: string, port: number): number | undefined
}

/** A node's SSH server. It emits "command" before running one, and skips it if a listener destroys the socket. */
export class Sshd extends EventEmitter<{ command: [command: string, channel: ServerChannel, socket: Socket] }> {
  readonly listener = new Listener((socket) => this.serve(socket))
  hostKey = newSshKey()
  commands = 0

  constructor(private readonly options: SshdOptions) {
    super()
  }

  private serve(socket: Socket): void {
    // Made for each connection, so that an idle node costs no more than its port.
    const server = new ssh2.Server({ hostKeys: [this.hostKey.private] }, (client: Connection) => {
      client.on('error', () => socket.destroy())
      client.on('authentication', (attempt) =>
        this.isAuthorized(attempt) ? attempt.accept() : attempt.reject(['publickey']),
      )
      client.on('tcpip', (accept, reject, request) => this.forward(request, accept, reject))
      client.on('session', (open) =>
        open()?.on('exec', (accept, _, { command }) => this.exec(command, accept(), socket)),
      )
    })
    server.injectSocket(socket)
  }

  private isAuthorized(attempt: AuthContext): boolean {
    const { authorizedKey } = this.options
    if (attempt.method !== 'publickey' || attempt.username !== 'root') return false
    if (!attempt.key.data.equals(authorizedKey.getPublicSSH())) return false
    // Without a signature, the client only asks whether the key is acceptable. It is not logged in yet.
    if (!attempt.signature) return true
    return attempt.blob !== undefined && authorizedKey.verify(attempt.blob, attempt.signature) === true
  }

  private exec(command: string, channel: ServerChannel | undefined, socket: Socket): void {
    if (!channel) return
    channel.on('error', () => {}).stderr.on('error', () => {})
    this.commands++
    this.emit('command', command, channel, socket)
    if (!socket.destroyed) this.options.run(command, channel)
  }

  private forward(request: TcpipRequestInfo, accept: () => ServerChannel, reject: () => void): void {
    const port = this.options.forwardPort(request.destIP, request.destPort)
    if (port === undefined) {
      reject()
      return
    }
    const upstream = connect({ host: LOOPBACK, port, noDelay: true }).once('error', reject)
    upstream.once('connect', () => {
      upstream.off('error', reject)
      const channel = accept()
      pipeline(channel, upstream, channel, () => upstream.destroy())
    })
  }
}
