import { type ChildProcess, spawn } from 'node:child_process'
import type { ServerChannel } from 'ssh2'
import { readTemplate } from '../../lib/templates.js'

export interface Launch {
  command: string
  cwd: string
  env: Record<string, string>
}

type Report = { id: number } & (
  | { type: 'stdout' | 'stderr'; data: Buffer }
  | { type: 'exit' /** A code, or a signal's name. */; status: number | string }
)

/** Runs shell commands for SSH channels, by way of one small helper process. */
export class Spawner {
  private readonly helper: ChildProcess
  private readonly ended: Promise<unknown>
  private readonly channels = new Map<number, ServerChannel>()
  private lastId = 0

  constructor() {
    this.helper = spawn(process.execPath, ['-e', readTemplate('sandbox/spawner.cjs')], {
      detached: true,
      env: {},
      serialization: 'advanced',
      stdio: ['ignore', 'ignore', 'inherit', 'ipc'],
    })
    this.ended = new Promise((resolve) => this.helper.once('exit', resolve).once('error', resolve))
    this.helper.on('message', (report: Report) => this.deliver(report))
  }

  run(launch: Launch, channel: ServerChannel): void {
    const id = ++this.lastId
    const send = (type: string, rest = {}) => this.helper.send({ id, type, ...rest }, () => {})
    this.channels.set(id, channel)
    send('run', launch)
    channel.on('data', (data: Buffer) => send('stdin', { data }))
    channel.on('end', () => send('end'))
    channel.on('close', () => this.channels.delete(id) && send('hang-up'))
  }

  /** Ends every command that still runs. */
  async close(): Promise<void> {
    // Not by a disconnect, which waits for a message that is half read, and can wait for ever.
    if (this.helper.pid && this.helper.connected) process.kill(-this.helper.pid, 'SIGKILL')
    await this.ended
  }

  private deliver(report: Report): void {
    const channel = this.channels.get(report.id)
    if (!channel) return
    if (report.type !== 'exit') {
      channel[report.type].write(report.data)
      return
    }
    this.channels.delete(report.id)
    if (typeof report.status === 'number') channel.exit(report.status)
    else channel.exit(report.status, false, '')
    channel.end()
  }
}
