// A change to a node as data, and the verbs of templates/node/transaction.sh that carry it out.
import { randomUUID } from 'node:crypto'
import { SECOND } from '../../lib/duration.js'
import { quoted, shellQuote } from '../../lib/text.js'
import type { RemoteNode } from './remote-node.js'
import { badReply, type Reply } from './reply.js'
import { nodeTemplate, type Parameters, type Shell, shellText } from './script.js'
import { Secret } from './secret.js'

/** A shell function and its arguments. A list of calls stops at the first that fails. */
export type ShellCall = readonly [name: string, ...args: (string | number)[]]

interface BackedUp {
  /** By default DIR/.NAME.certlet-old. It must be on the same file system as the file. */
  backup?: string
}

interface FileWrite extends BackedUp {
  write: string
  /** A `Secret` must end in a line feed, and hold no backslash. */
  content: string | Buffer | Secret
  /** Without it, an existing file keeps its owner and mode, and a new one gets 0644. */
  mode?: 0o600 | 0o644
  keepDate?: boolean
  /** The revert is refused if someone has edited the file since the apply. Not for a `Secret`. */
  keepIfEdited?: boolean
}

/** The calls of `by` write the new content to `$draft`, on the node. `to` is the link's target. */
export type GroupMember = { replace: string; by: readonly ShellCall[] } | { link: string; to: string }

/** Files that only work together, such as a certificate and its key. The transaction's shell must use group.sh. */
export interface FileGroup {
  /** One word. The value `kept` names the groups that a revert did not restore. */
  group: string
  members: readonly GroupMember[]
  /** From then on, by the node's clock, the earlier files are of no use, and a revert leaves the new ones. */
  restoreUntil?: Date | undefined
}

/** `pair` names a generation; see pair.sh. */
type SingleFile = FileWrite | ({ remove: string } & BackedUp) | { pair: string }
export type FileChange = SingleFile | FileGroup

/** One line of the node's record. */
type FileEntry = SingleFile | (GroupMember & Omit<FileGroup, 'members'>)

const STATES = ['preparing', 'applying', 'applied', 'confirming', 'confirmed', 'reverting', 'reverted'] as const
type TransactionState = (typeof STATES)[number]

export interface Transaction {
  /** Names the node's record. A node has one transaction of each kind at a time. */
  kind: string
  shell: Shell
  /** Shell variables for every verb. They are not recorded, and hold no secret. */
  parameters?: Parameters
  /** Shell variables of one line each that are recorded, so that a later run has them too. */
  values?: Record<string, string | number | boolean>
  /** The error code for a node that has changed since it was read. */
  conflict: string
  /** Run under the node's lock, before any write. A failure is a `conflict`. */
  expect?: readonly ShellCall[]
  /** All are drafted first, and then renamed in this order. */
  files: readonly FileChange[]
  /** Puts the files into effect. Without it, the change is staged. */
  activate?: readonly ShellCall[]
  /** If `activate` or this fails, the node reverts by itself. */
  check?: readonly ShellCall[]
  beforeRevert?: readonly ShellCall[]
  /** Puts the restored files into effect. By default `activate`. */
  reactivate?: readonly ShellCall[]
  /** Run at the end of every verb, under the lock. */
  cleanUp?: readonly ShellCall[]
  /** The units that must keep their processes while the node settles. A kubelet that was restarted is added. */
  watch?: readonly string[]
  /** How many timeouts the activation and the reactivation may take together. */
  timeouts: number
  /** Without it, an unfinished transaction of this kind is a `conflict`. */
  replacesUnfinished?: boolean
  /** Whether to go on if the record cannot be written. */
  worksOnFullDisk?: boolean
  /** An earlier run's transaction, which this one ends. Its files and values are in the node's record. */
  resumes?: Unfinished | undefined
}

export interface Unfinished {
  id: string
  state: TransactionState
  values: ReadonlyMap<string, string>
  /** Set if the node has no record of it: the written files that did not exist before. */
  created?: readonly string[]
}

/** Where a transaction stands after a verb. */
export interface TransactionReport {
  state: TransactionState
  /** Those of the transaction, and what its shell functions have saved. */
  values: ReadonlyMap<string, string>
  /** What the failed step printed. A repeated verb no longer knows it. */
  output: string
  /** The file that a revert could not put back. */
  stuck: { path: string; backup: string; stderr: string } | undefined
}

/** Expects a file to hold exactly this, or to be absent. */
export function expectFile(path: string, content: string | Buffer | undefined): ShellCall {
  return content === undefined ? ['file_is_absent', path] : ['file_has', path, printfFormat(content)]
}

/** The `status` verb's answer, from a script that calls transaction_status. */
export function readUnfinished(reply: Reply): Unfinished | undefined {
  const record = reply.about('transaction')
  const id = record.text('id')
  if (!id) return undefined
  if (!/^[\w-]{1,64}$/.test(id)) throw badReply(`${quoted(id)} is no transaction`)
  const state = readState(record)
  return state === 'confirmed' || state === 'reverted' ? undefined : { id, state, values: readValues(record) }
}

/** A change that an earlier release left unfinished. `files` and `values` of the transaction must describe it. */
export function unrecorded(state: 'applied' | 'reverting', { created = [] as readonly string[] } = {}): Unfinished {
  return { id: randomUUID(), state, values: new Map(), created }
}

/** One transaction on one node. Each verb is idempotent, so `RemoteNode.run` may send it twice. */
export class TransactionClient {
  readonly #parameters: Parameters
  /** Secrets travel with the apply alone. */
  readonly #secrets: Parameters = {}

  constructor(
    private readonly node: RemoteNode,
    private readonly transaction: Transaction,
  ) {
    const { kind, conflict, activate = [], reactivate = activate, resumes } = transaction
    const files = transaction.files.flatMap(entriesOf)
    const { timeoutMs, leaseMs } = node.options
    const created = files.flatMap((file, index) =>
      'write' in file && resumes?.created?.includes(file.write) ? [index + 1] : [],
    )
    const staged = activate.length + reactivate.length === 0
    this.#parameters = {
      ...transaction.parameters,
      kind,
      id: resumes?.id ?? randomUUID(),
      conflict,
      files: files.map(recordLine).join(''),
      values: valueLines(Object.entries({ ...transaction.values, staged, created: created.join(' ') })),
      expect: commandOf(transaction.expect),
      activate: commandOf(activate),
      check: commandOf(transaction.check),
      before_revert: commandOf(transaction.beforeRevert),
      reactivate: commandOf(reactivate),
      clean_up: commandOf(transaction.cleanUp),
      watch: transaction.watch?.join(' ') ?? '',
      replaces_unfinished: transaction.replacesUnfinished ?? false,
      works_on_full_disk: transaction.worksOnFullDisk ?? false,
      resuming: resumes !== undefined,
      assumed_state: resumes?.created ? resumes.state : '',
      acknowledged: false,
      settle_seconds: 0,
      lease_seconds: Math.ceil((leaseMs + transaction.timeouts * timeoutMs) / SECOND),
      restart_command: node.settings.restartCommand,
      readme: nodeTemplate('README'),
    }
    if (resumes) return
    for (const [index, file] of files.entries()) {
      if ('write' in file) this.#addWrite(file, index + 1)
      if ('replace' in file) this.#parameters[`content_${index + 1}`] = commandOf(file.by)
      if ('link' in file) this.#parameters[`content_${index + 1}`] = file.to
    }
  }

  /** With `settleSeconds`, the node goes on to watch its units, and reverts if the operator is gone. */
  apply(settleSeconds: number): Promise<TransactionReport> {
    return this.#send('transaction_apply', { ...this.#secrets, settle_seconds: settleSeconds })
  }

  revert(): Promise<TransactionReport> {
    return this.#end('transaction_revert')
  }

  /** Deletes the backups. The report says `reverted` if the node has reverted by itself meanwhile. */
  confirm(): Promise<TransactionReport> {
    return this.#end('transaction_confirm')
  }

  /** Lets the node remove the record of a revert, along with a store that holds nothing else. */
  async acknowledgeRevert(): Promise<void> {
    await this.#send('transaction_confirm', { acknowledged: true })
  }

  /** A pair leaves no backup to delete, so it is spared the round trip: the next transaction implies its confirm. */
  get needsConfirm(): boolean {
    const { files } = this.transaction
    return files.length === 0 || !files.every((file) => 'pair' in file)
  }

  #addWrite({ content, mode, keepDate = false, keepIfEdited = false }: FileWrite, number: number): void {
    const parameters = this.#parameters
    if (content instanceof Secret) {
      this.#secrets[`content_${number}`] = content
    } else {
      parameters[`content_${number}`] = printfFormat(content)
      parameters[`size_${number}`] = Buffer.byteLength(content)
    }
    parameters[`umask_${number}`] = mode === undefined ? '' : mode === 0o600 ? '077' : '022'
    parameters[`keep_date_${number}`] = keepDate
    parameters[`keep_if_edited_${number}`] = keepIfEdited
  }

  /** The node's own watch may be reverting already, and holds the lock for as long as that takes. */
  #end(entry: string): Promise<TransactionReport> {
    const waitMs = Math.max(this.transaction.timeouts, 1) * this.node.options.timeoutMs
    return this.#send(entry, { lock_timeout: Math.ceil(waitMs / SECOND) })
  }

  async #send(entry: string, parameters: Parameters = {}): Promise<TransactionReport> {
    const { shell, timeouts } = this.transaction
    const script = { ...shell, entry, uses: ['transaction', ...(shell.uses ?? [])] }
    // One more timeout, for the lock.
    const reply = await this.node.run(script, { ...this.#parameters, ...parameters }, timeouts + 1)
    const state = readState(reply)
    const values = readValues(reply)
    // On a full disk, the operator remembers for the node.
    this.#parameters.assumed_state = reply.has('unrecorded') ? state : ''
    if (reply.has('unrecorded')) this.#parameters.values = valueLines(values)
    const [path, backup = ''] = reply.all('stuck')[0]?.split('\n') ?? []
    const stuck = path === undefined ? undefined : { path, backup, stderr: reply.stderr }
    return { state, values, output: reply.text('output') ?? '', stuck }
  }
}

function readState(reply: Reply): TransactionState {
  const text = reply.text('state') ?? ''
  const state = STATES.find((known) => known === text)
  if (!state) throw badReply(`${quoted(text)} is no state of a transaction`)
  return state
}

/** Of two lines with one name, the later counts. */
export function readValues(reply: Reply): Map<string, string> {
  const lines = reply.all('values')[0]?.matchAll(/^([a-z_]+) (.*)$/gm) ?? []
  return new Map([...lines].map(([, name = '', value = '']) => [name, value]))
}

function valueLines(values: Iterable<[string, string | number | boolean]>): string {
  return [...values].map(([name, value]) => `${name} ${oneField(shellText(value))}\n`).join('')
}

function entriesOf(file: FileChange): FileEntry[] {
  if (!('group' in file)) return [file]
  const { members, ...group } = file
  return members.map((member) => ({ ...member, ...group }))
}

const recordLine = (file: FileEntry): string => `${recordFields(file).map(oneField).join('\t')}\n`

function recordFields(file: FileEntry): string[] {
  if ('pair' in file) return ['pair', file.pair, '', '']
  if ('group' in file) {
    const until = file.restoreUntil ? String(Math.floor(file.restoreUntil.getTime() / SECOND)) : ''
    return [...('link' in file ? ['link', file.link] : ['replace', file.replace]), file.group, until]
  }
  const [type, path] = 'write' in file ? ['write', file.write] : ['remove', file.remove]
  const backup = file.backup ?? path.replace(/[^/]+$/, '.$&.certlet-old')
  return [type, path, backup, `${backup.replace(/[-.]old[^/]*$/, '')}-new`]
}

/** Paths and values may come from the node's replies, and must not add a line or a field to the record. */
function oneField(text: string): string {
  if (/[\t\n]/.test(text)) throw badReply(`${quoted(text)} holds a tab or a line feed`)
  return text
}

export function commandOf(calls: readonly ShellCall[] = []): string {
  return calls.map(([name, ...args]) => [name, ...args.map((arg) => shellQuote(String(arg)))].join(' ')).join(' && ')
}

/** A format from which printf makes exactly these bytes. */
function printfFormat(content: string | Buffer): string {
  const inOctal = (byte: string): string => `\\${byte.charCodeAt(0).toString(8).padStart(3, '0')}`
  return Buffer.from(content)
    .toString('latin1')
    .replace(/^-|[\\%]|[^\n -~]/g, inOctal)
}
