import { existsSync, readFileSync, realpathSync, rmSync, statSync } from 'node:fs'
import { dirname } from 'node:path'
import { execa } from 'execa'
import { canWrite, makeFolder, writeDurably } from '../../../core/folder/storage/durable.js'
import { CertletError } from '../../../lib/errors.js'
import { ownCommand } from '../../../lib/package-root.js'
import { readTemplate } from '../../../lib/templates.js'
import { printable, shorten } from '../../../lib/text.js'
import type { AgentOptions } from './agent.js'
import { DEFAULT_STATE_DIR, nodeFile } from './state.js'

const [SERVICE, TIMER] = ['certlet-agent.service', 'certlet-agent.timer']
const MARK = '# certlet agent enroll keeps the next line up to date. Delete this line to keep a command of your own.'
/** Matches the command that certlet wrote, or that of the shipped unit. Any other command is left as it is. */
const OWN_COMMAND = new RegExp(`^(${MARK}\nExecStart=.*|ExecStart=/usr/bin/env certlet agent renew)$`, 'm')
/** The PATH that systemd gives a service. */
const SYSTEMD_PATH = ['/usr/local/sbin', '/usr/local/bin', '/usr/sbin', '/usr/bin']
const TEMPORARY = ['/tmp/', '/var/tmp/', '/run/', '/dev/shm/']

type Options = Pick<AgentOptions, 'file' | 'timeoutMs' | 'force'>

interface UnitFile {
  path: string
  text: string
  isNew: boolean
}

/** The systemd timer that runs `agent renew`. */
export class RenewalTimer {
  private constructor(
    private readonly files: readonly UnitFile[],
    private readonly isRunning: boolean,
    private readonly timeoutMs: number,
  ) {}

  /** Changes nothing. Throws if no timer could renew this node. */
  static async inspect({ file, timeoutMs, force }: Options, program: readonly string[] = ownCommand) {
    const files: UnitFile[] = []
    for (const unit of [SERVICE, TIMER]) {
      const path = nodeFile('/etc/systemd/system', unit)
      const [state, isNew] = [await loadState(unit, timeoutMs), !existsSync(path)]
      // A package has put the unit in another folder.
      if (isNew && state === 'loaded') continue
      const found = isNew ? readTemplate(`systemd/${unit}`) : readFileSync(path, 'utf8')
      const text = found.replace(OWN_COMMAND, (own) => {
        const line = `ExecStart=${renewCommand(program, file.dir)}`
        return own === line ? own : `${MARK}\n${line}`
      })
      if (isNew || text !== found) files.push({ path, text, isNew })
    }
    const unwritable = files.find(({ path }) => !canWrite(dirname(path)))
    if (unwritable) throw noTimer(`cannot write ${unwritable.path}`, 'Run it as root.')
    const timer = new RenewalTimer(files, await isRunning(timeoutMs), timeoutMs)
    if (timer.needsReload && !force) refuseReloadWithGpus()
    return timer
  }

  get plan(): string[] {
    return this.files.length > 0 || !this.isRunning ? [`install and start ${TIMER}`] : []
  }

  /** systemd loads a new unit when it is started. Only one that it has loaded before needs a reload. */
  private get needsReload(): boolean {
    return this.files.some(({ isNew }) => !isNew)
  }

  async install(): Promise<void> {
    if (this.plan.length === 0) return
    for (const { path, text } of this.files) {
      makeFolder(dirname(path))
      writeDurably(path, text)
    }
    // With --root, systemctl makes the link itself and does not reload systemd.
    const steps = [['enable', `--root=${nodeFile('/')}`, TIMER], ...(this.needsReload ? [['daemon-reload']] : [])]
    for (const step of [...steps, ['start', TIMER], ['is-active', TIMER]]) {
      const ran = await systemctl(step, this.timeoutMs)
      if (!ran.failed) continue
      throw new CertletError(
        'no-timer',
        `nothing will renew this node: systemctl ${step[0]} failed: ${firstErrorLine(ran)}`,
        `See systemctl status ${TIMER}, then run certlet agent enroll again; it needs no credential now.`,
      )
    }
  }

  /** Undoes a first `install`, if the enrollment failed. */
  async remove(): Promise<void> {
    if (this.files.filter(({ isNew }) => isNew).length < 2) return
    await systemctl(['stop', TIMER], this.timeoutMs)
    await systemctl(['disable', `--root=${nodeFile('/')}`, TIMER], this.timeoutMs)
    for (const { path } of this.files) rmSync(path, { force: true })
  }
}

const systemctl = (args: string[], timeout: number) =>
  execa('systemctl', args, { stdin: 'ignore', timeout, reject: false })

const firstErrorLine = ({ stderr, stdout, shortMessage }: Awaited<ReturnType<typeof systemctl>>): string =>
  printable(shorten((stderr || stdout || shortMessage || 'no answer').split('\n')[0] ?? ''))

async function loadState(unit: string, timeoutMs: number): Promise<string> {
  const ran = await systemctl(['show', '-p', 'LoadState', unit], timeoutMs)
  const state = /^LoadState=(.+)$/m.exec(ran.stdout ?? '')?.[1]
  if (state === 'loaded' || state === 'not-found') return state
  if (state) throw noTimer(`${unit} is ${printable(state)}`, `Unmask or repair it: systemctl status ${unit}.`)
  throw noTimer(`systemd does not answer (${firstErrorLine(ran)})`, 'Enroll once systemd runs.')
}

function noTimer(cause: string, hint: string): CertletError {
  const alternative = 'Or pass --no-timer, and have something else run certlet agent renew every hour.'
  return new CertletError('no-timer', `nothing would renew this node: ${cause}`, `${hint} ${alternative}`)
}

async function isRunning(timeoutMs: number): Promise<boolean> {
  const answers = await Promise.all(['is-enabled', 'is-active'].map((verb) => systemctl([verb, TIMER], timeoutMs)))
  // The exit status is not enough: it is 0 for "enabled-runtime" too, which ends at the next boot.
  return answers.map(({ stdout }) => stdout).join() === 'enabled,active'
}

function refuseReloadWithGpus(): void {
  if (!existsSync(nodeFile('/dev/nvidiactl'))) return
  throw new CertletError(
    'no-timer',
    `${SERVICE} needs another command, and reloading systemd can detach NVIDIA GPUs from running pods`,
    'Drain the node, and pass --force.',
  )
}

/** The ExecStart= of a unit that renews. `program` is the executable, or Node.js and certlet's script. */
function renewCommand(program: readonly string[], stateDir: string): string {
  // Prefer the bare name, which still works after an upgrade changes the path behind a link.
  const names = program.length === 1 ? ['certlet'] : ['node', 'certlet']
  const isOnPath = names.every((name, index) => findOnPath(name) === program[index])
  if (!isOnPath) for (const path of program) refuseUnreliable(path)
  const flags = stateDir === nodeFile(DEFAULT_STATE_DIR) ? [] : ['--state-dir', stateDir]
  const words = [...(isOnPath ? ['certlet'] : program), 'agent', 'renew', ...flags]
  // env would mistake a path that contains "=" for a variable.
  return [...(words[0]?.includes('=') ? [] : ['/usr/bin/env']), ...words].map(quoteForUnit).join(' ')
}

function findOnPath(name: string): string | undefined {
  const found = SYSTEMD_PATH.map((folder) => nodeFile(folder, name)).find(existsSync)
  return found && realpathSync(found)
}

function refuseUnreliable(path: string): void {
  const isTemporary = path.includes('/_npx/') || TEMPORARY.some((folder) => path.startsWith(nodeFile(folder)))
  if (!isTemporary && !(path.startsWith(nodeFile('/')) && isOwnedByAnotherUser(path))) return
  const why = isTemporary ? 'which is in a temporary folder' : 'which a user other than root can replace'
  throw new CertletError(
    'no-timer',
    `nothing could safely renew this node: its timer would run ${printable(path)}, ${why}`,
    'Install certlet as /usr/local/bin/certlet, and run that one.',
  )
}

function isOwnedByAnotherUser(path: string): boolean {
  if (![0, process.getuid?.()].includes(statSync(path).uid)) return true
  return dirname(path) !== path && isOwnedByAnotherUser(dirname(path))
}

/** systemd reads C escapes inside double quotes, and expands % and $ even there. */
const quoteForUnit = (word: string): string =>
  /^[\w/.-]+$/.test(word) ? word : JSON.stringify(word).replace(/[%$]/g, '$&$&')
