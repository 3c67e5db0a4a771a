import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import type { Socket } from 'node:net'
import { tmpdir } from 'node:os'
import { basename, join } from 'node:path'
import { type Child, spawnDetached } from '../child.js'
import { connectionLost } from '../failures.js'
import { keyLine } from '../ssh/wire.js'
import { optionArguments } from './arguments.js'
import type { Askpass } from './askpass.js'
import { type Hops, serveProxySocket } from './proxy-socket.js'

const LOG_LIMIT = 64 * 1024

// Runs ssh with a watcher, which ends ssh when standard input closes: on close(), or when certlet is killed.
// If ssh ends first, the folder stays for certlet to read.
const SUPERVISED = `folder=$1; shift
exec 3<&0
(read -r _ <&3; kill -0 "$PPID" && ! kill -0 "$$" || rm -rf "$folder"; kill -s TERM -- "-$$") >/dev/null 2>&1 &
exec ssh "$@" </dev/null 2>&1 3<&-`

// ssh's KnownHostsCommand. It records the key that the host showed, and lists the key that certlet trusts.
const KNOWN_HOSTS_COMMAND = `folder=\${0%/*}
[ "$1" != HOSTNAME ] || printf '%s' "$3" >"$folder/shown"
[ ! -s "$folder/trusted" ] || printf '%s %s\\n' "$2" "$(cat "$folder/trusted")"
`

/** One `ssh -M`: a login that later commands and tunnels share through a socket. */
export class Master {
  // A socket's path may have 104 bytes on macOS, where TMPDIR alone takes half of that.
  private readonly folder = mkdtempSync(join(/^[\w/.-]{1,40}$/.test(tmpdir()) ? tmpdir() : '/tmp', 'certlet-'))
  private child: Child | undefined
  private closed = false
  private proxySocket: Socket | undefined
  /** The end of what ssh has printed. */
  log = ''

  /** Returns the options that make ssh use a connection that certlet has opened. It closes with this login. */
  async useProxySocket(proxySocket: Socket, hops: Hops): Promise<string[]> {
    this.proxySocket = proxySocket
    if (this.closed) {
      proxySocket.destroy()
      throw connectionLost()
    }
    const { args, server } = await serveProxySocket(proxySocket, hops, this.folder)
    proxySocket.once('close', () => server.close())
    server.unref()
    return args
  }

  /** Resolves to whether the login succeeded. */
  async start(args: string[], trustedKey: string | undefined, askpass: Askpass): Promise<boolean> {
    writeFileSync(join(this.folder, 'known-hosts'), KNOWN_HOSTS_COMMAND)
    writeFileSync(join(this.folder, 'trusted'), trustedKey ?? '')
    const { env, server } = await askpass.listen(this.folder)
    try {
      if (this.closed) return false
      const connected = `${basename(this.folder)}-connected`
      const sshArgs = ['-M', '-N', ...this.options(connected), ...args]
      const child = spawnDetached('sh', ['-c', SUPERVISED, 'sh', this.folder, ...sshArgs], env)
      this.child = child
      return await new Promise((resolve, reject) => {
        child.stdout.on('data', (chunk: Buffer) => {
          this.log = (this.log + chunk.toString()).slice(-LOG_LIMIT)
          if (this.log.includes(connected)) resolve(true)
        })
        child.exited.then(() => resolve(false), reject)
      })
    } finally {
      server.close()
    }
  }

  /** The key that the host showed, and whether that came as a certificate. */
  hostKey(): { key: string; certified: boolean } | undefined {
    const path = join(this.folder, 'shown')
    if (!existsSync(path)) return undefined
    const shown = readFileSync(path, 'utf8')
    const key = keyLine(Buffer.from(shown, 'base64'))
    return { key, certified: !key.endsWith(` ${shown}`) }
  }

  /** Starts an ssh that uses this login. If the login is gone, it fails and does not connect again unchecked. */
  client(flags: string[], commandLine?: string): Child {
    const options = optionArguments({ ControlPath: join(this.folder, 'control'), ProxyCommand: 'false' })
    return spawnDetached('ssh', [
      '-F',
      'none',
      '-T',
      ...options,
      ...flags,
      'node',
      ...(commandLine ? [commandLine] : []),
    ])
  }

  close(): void {
    this.closed = true
    this.child?.abandon()
    this.proxySocket?.destroy()
    rmSync(this.folder, { recursive: true, force: true })
  }

  private options(connected: string): string[] {
    return optionArguments({
      ControlPath: join(this.folder, 'control'),
      ControlPersist: 'no',
      // ssh runs this once the socket is listening.
      PermitLocalCommand: 'yes',
      LocalCommand: `echo ${connected}`,
      KnownHostsCommand: `/bin/sh ${join(this.folder, 'known-hosts')} %I %H %K`,
      StrictHostKeyChecking: 'yes',
      NoHostAuthenticationForLocalhost: 'no',
      CheckHostIP: 'no',
      UpdateHostKeys: 'no',
      ClearAllForwardings: 'yes',
      ForwardAgent: 'no',
      ForwardX11: 'no',
      RemoteCommand: 'none',
      ServerAliveInterval: 15,
      ServerAliveCountMax: 1000,
      LogLevel: 'VERBOSE',
    })
  }
}
