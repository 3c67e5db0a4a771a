import { type ChildProcess, spawn } from 'node:child_process'
import type { ServerChannel } from 'ssh2'
import { readTemplate } from '../../lib/templates.js'

interface ShellCommand {
  command: string
  cwd: string
  env: Record<string, string>
}

type HelperMessage = { id: number } & (
  | { type: 'stdout' | 'stderr'; data: Buffer }
  | { type: 'exit' /** A code, or a signal's name. */; status: number | string }
  | { type: 'killed' }
)

/** Runs shell commands for SSH channels, through one small helper process that ends with this one. */
export class Spawner {
  private readonly helper: ChildProcess
  private readonly channels = new Map<number, ServerChannel>()
  private lastId = 0
  private onKilled = (): void => {}

  constructor() {
    this.helper = spawn(process.execPath, ['-e', readTemplate('sandbox/spawner.cjs')], {
      detached: true,
      env: {},
      serialization: 'advanced',
      stdio: ['ignore', 'ignore', 'inherit', 'ipc'],
    })
    for (const event of ['exit', 'error']) this.helper.on(event, () => this.onKilled())
    this.helper.on('message', (message: HelperMessage) => this.deliver(message))
    this.helper.unref()
    this.helper.channel?.unref()
  }

  run(command: ShellCommand, channel: ServerChannel): void {
    const id = ++this.lastId
    const send = (type: string, rest = {}) => this.helper.send({ id, type, ...rest }, () => {})
    this.channels.set(id, channel)
    send('run', command)
    channel.on('data', (data: Buffer) => send('stdin', { data }))
    channel.on('end', () => send('end'))
    channel.on('close', () => this.channels.delete(id) && send('hang-up'))
  }

  /** Ends every command that still runs, and whatever those have started. */
  async killCommands(): Promise<void> {
    if (!this.helper.connected) return
    this.helper.ref()
    await new Promise<void>((resolve) => {
      this.onKilled = resolve
      this.helper.send({ type: 'kill' }, () => {})
    })
    this.helper.unref()
  }

  private deliver(message: HelperMessage): void {
    if (message.type === 'killed') return void this.onKilled()
    const channel = this.channels.get(message.id)
    if (!channel) return
    if (message.type !== 'exit') {
      channel[message.type].write(message.data)
      return
    }
    this.channels.delete(message.id)
    if (typeof message.status === 'number') channel.exit(message.status)
    else channel.exit(message.status, false, '')
    channel.end()
  }
}
