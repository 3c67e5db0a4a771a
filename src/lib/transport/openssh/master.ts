import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { basename, join } from 'node:path'
import { Duplex } from 'node:stream'
import { setTimeout as sleep } from 'node:timers/promises'
import { hostPort, withTimeout } from '../../net/dial.js'
import { type Child, spawnDetached } from '../child.js'
import type { Command } from '../command.js'
import { connectionLost, noForwarding, timedOut, tunnelRefused } from '../failures.js'
import { keyLine } from '../ssh/wire.js'
import { optionArguments } from './arguments.js'
import type { Askpass } from './askpass.js'

const LOG_LIMIT = 64 * 1024
const SSH_FAILED = 255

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
  readonly folder = mkdtempSync(join(/^[\w/.-]{1,40}$/.test(tmpdir()) ? tmpdir() : '/tmp', 'certlet-'))
  private child: Child | undefined
  private closed = false
  /** The end of what ssh has printed. */
  log = ''

  /** Resolves to whether the login succeeded. */
  async start(args: string[], trustedKey: string | undefined, askpass: Askpass): Promise<boolean> {
    writeFileSync(join(this.folder, 'known-hosts'), KNOWN_HOSTS_COMMAND)
    writeFileSync(join(this.folder, 'trusted'), trustedKey ?? '')
    const connected = `${basename(this.folder)}-connected`
    const options = optionArguments({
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
    const { env, server } = await askpass.listen(this.folder)
    return new Promise<boolean>((resolve, reject) => {
      if (this.closed) return resolve(false)
      this.child = spawnDetached('sh', ['-c', SUPERVISED, 'sh', this.folder, '-M', '-N', ...options, ...args], env)
      this.child.stdout.on('data', (chunk: Buffer) => {
        this.log = (this.log + chunk.toString()).slice(-LOG_LIMIT)
        if (this.log.includes(connected)) resolve(true)
      })
      this.child.exited.then(() => resolve(false), reject)
    }).finally(() => server.close())
  }

  /** The key that the host showed, and whether that came as a certificate. */
  hostKey(): { key: string; certified: boolean } | undefined {
    const path = join(this.folder, 'shown')
    if (!existsSync(path)) return undefined
    const shown = readFileSync(path, 'utf8')
    const key = keyLine(Buffer.from(shown, 'base64'))
    return { key, certified: !key.endsWith(` ${shown}`) }
  }

  run(commandLine: string): Command {
    const child = this.client('node', commandLine)
    const exited = child.exited.then(async (status) => {
      // A script may end with the same status as a failed ssh.
      if (status === SSH_FAILED && !(await this.isAlive())) throw connectionLost()
      return status
    })
    return { ...child, exited, abandon: child.kill }
  }

  async tunnel(server: string, host: string, port: number, timeoutMs: number) {
    this.log = ''
    const child = this.client('-v', '-W', hostPort(host, port), 'node')
    // ssh reports that the far end has answered only in its debug output.
    const opened = new Promise<boolean>((resolve, reject) => {
      let debugOutput = ''
      child.stderr.on('data', (chunk: Buffer) => {
        debugOutput += chunk.toString()
        if (debugOutput.includes('master session id')) resolve(true)
      })
      child.exited.then(() => resolve(false), reject)
    })
    // Read stdout from now on. Otherwise execa would drain it.
    const stream = new Duplex({
      read: () => child.stdout.resume(),
      write: (chunk, _encoding, done) => child.stdin.write(chunk, done),
      final: (done) => child.stdin.end(done),
      destroy: (error, done) => {
        child.kill()
        done(error)
      },
    })
    child.stdout.on('data', (chunk) => stream.push(chunk) || child.stdout.pause()).on('end', () => stream.push(null))
    const refusal = async () => {
      if (await opened) return undefined
      if (!(await this.isAlive())) return connectionLost()
      // The reason is printed by the master, on a pipe of its own.
      for (let turn = 0; turn < 20 && !this.log.includes('open failed'); turn++) await sleep(25)
      return /open failed: connect failed/.test(this.log) ? tunnelRefused(server, host, port) : noForwarding(server)
    }
    const failure = await withTimeout(refusal(), timeoutMs).catch(() => timedOut(timeoutMs))
    if (!failure) return stream
    stream.destroy()
    throw failure
  }

  close(): void {
    if (this.closed) return
    this.closed = true
    this.child?.abandon()
    rmSync(this.folder, { recursive: true, force: true })
  }

  /** Starts an ssh that uses this login. If the login is gone, it fails and does not connect again unchecked. */
  private client(...args: string[]): Child {
    const options = optionArguments({ ControlPath: join(this.folder, 'control'), ProxyCommand: 'false' })
    return spawnDetached('ssh', ['-F', 'none', '-T', ...options, ...args])
  }

  private async isAlive(): Promise<boolean> {
    return (await this.client('-O', 'check', 'node').exited) === 0
  }
}
