// Reads which proxy a node's units run with, and which files set it.
import { posix } from 'node:path'
import { readBasicFacts } from '../../../core/node/facts.js'
import { clusterDomainOf, newerThanProcess, readKubelet } from '../../../core/node/kubelet.js'
import { kubeletDownError, readLastRestart } from '../../../core/node/last-restart.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import type { Reply } from '../../../core/node/reply.js'
import { readUnfinished } from '../../../core/node/transaction.js'
import { printable } from '../../../lib/text.js'
import source from './facts.sh?raw'
import { CA_FOLDER, CERT_DIRS, DROP_IN_NAME, dropInOf, ENV_FILE, LAYOUT, PATHS, UNITS } from './files.js'
import { proxyShell } from './script.js'

const INSPECT_PROXY = { entry: 'inspect_proxy', ...proxyShell(source, ['facts', 'kubelet-start', 'transaction']) }

export type ProxyFacts = Awaited<ReturnType<typeof inspectProxy>>
export type UnitFacts = ReturnType<typeof readUnit>

/** Someone else's file that sets a variable which certlet sets too. */
export interface ForeignSetting {
  file: string
  sets: 'proxy' | 'roots'
  /** Whether it would override certlet's setting. */
  wins: boolean
}

interface ProxyFile {
  owner: 'nobody' | 'certlet' | 'other'
  format: number
  /** Redacted on the node, and empty unless it is certlet's. */
  text: string
}

export async function inspectProxy(node: RemoteNode) {
  const reply = await node.run(INSPECT_PROXY, LAYOUT)
  const basic = readBasicFacts(reply)
  const files = new Map(PATHS.map((path) => [path, readFile(reply.about(path))]))
  const [, liveRestore, containers] = /^(true|false) (\d+)$/.exec(reply.text('docker info') ?? '') ?? []
  const ownFolders = [CA_FOLDER, ...reply.all('own-folder')]
  const unfinished = readUnfinished(reply)
  return {
    ...basic,
    hostname: reply.text('hostname'),
    clusterDomain: clusterDomainOf(reply),
    units: UNITS.map((unit) => readUnit(unit, reply.about(unit), files.get(dropInOf(unit)))),
    hasSystemd: UNITS.some((unit) => reply.text(`${unit} properties`)?.includes('LoadState=')),
    kubelet: readKubelet(reply),
    /** Set if the node has joined and its kubelet does not run. A change of proxy never starts one. */
    kubeletDown: kubeletDownError({ ...basic, lastRestart: { ...readLastRestart(reply), leftDown: false } }),
    docker: {
      liveRestore: liveRestore ? liveRestore === 'true' : reply.has('docker live-restore'),
      /** Undefined if Docker could not be asked. */
      containers: containers ? Number(containers) : undefined,
    },
    files,
    envIsPrivate: reply.has('private'),
    /** The folders that certlet created or would create, and so removes once they are empty. */
    ownFolders: PATHS.map((path) => posix.dirname(path)).filter((folder) => ownFolders.includes(folder)),
    /** Whether an interrupted run left drafts, backups or an open transaction. */
    hasLeftovers: reply.has('leftovers') || unfinished !== undefined,
    unfinished,
    /** A file that shows an NVIDIA GPU. */
    gpu: reply.text('gpu'),
    /** The digest of the settings that any checkout last applied. */
    settingsDigest: reply.text('settings-digest'),
    /** The files' first lines, by which the node tells later whether the files have changed. */
    headings: reply.text('headings') ?? '',
  }
}

function readFile(reply: Reply): ProxyFile {
  const heading = reply.text('heading') ?? ''
  const format = Number(/proxy format (\d+)/.exec(heading)?.[1] ?? 0)
  if (format) return { owner: 'certlet', format, text: reply.text('text') ?? '' }
  return { owner: heading === 'absent' ? 'nobody' : 'other', format, text: '' }
}

function readUnit(unit: string, reply: Reply, dropIn: ProxyFile | undefined) {
  const properties = readAssignments(reply.text('properties'))
  const variables = readAssignments(reply.text('variables'))
  const property = (name: string): string => properties.get(name) ?? ''
  // As in Go, the upper-case variable wins unless it is empty.
  const variable = (name: string) => printable(variables.get(name) || variables.get(name.toLowerCase()) || '')
  const dependencies = ['Requires', 'BindsTo', 'PartOf'].flatMap((name) => property(name).split(' '))
  const exists = !['', 'not-found', 'masked'].includes(property('LoadState'))
  const foreignSettings = reply.all('foreign').flatMap(readForeignSetting)
  const foreign = foreignSettings.filter(({ sets }) => sets === 'proxy').map(({ file }) => file)
  return {
    unit,
    exists,
    /** Zero if it does not run. */
    pid: exists && /^\d{1,10}$/.test(property('MainPID')) ? Number(property('MainPID')) : 0,
    /** Whether it has certlet's drop-in. */
    managed: dropIn?.owner === 'certlet',
    dropInLoaded: (reply.text('properties') ?? '').includes(ENV_FILE),
    /** The process's variables, redacted on the node; empty where unset. */
    running: { httpsProxy: variable('HTTPS_PROXY'), httpProxy: variable('HTTP_PROXY'), noProxy: variable('NO_PROXY') },
    caDigest: variables.get('SSL_CERT_DIR') === CERT_DIRS ? (variables.get('CERTLET_PROXY_CA') ?? '') : '',
    /** Whether the process got its variables from certlet. */
    fromCertlet: variables.has('CERTLET_PROXY'),
    /** Whether the process's variables, with the credentials, equal those in the environment file. */
    matchesEnvFile: reply.has('matches-env-file'),
    foreignSettings,
    /** Other people's files that set proxy variables for it. */
    foreign: [...new Set(dropIn?.owner === 'other' ? [...foreign, dropInOf(unit)] : foreign)],
    killMode: printable(property('KillMode')),
    /** The units whose restart makes systemd restart this one too. */
    restartsWith: UNITS.filter((other) => dependencies.includes(`${other}.service`)),
    newerThanProcess: newerThanProcess(reply),
  }
}

/** Whether the environment file, or a unit's process, has a login in a proxy's URL. */
export function hasCredentials(holder: ProxyFile | UnitFacts | undefined): boolean {
  if (!holder) return false
  return ('text' in holder ? holder.text : Object.values(holder.running).join()).includes('@')
}

// An EnvironmentFile overrides any Environment line, and the process's own flags and files override both.
function readForeignSetting(text: string): ForeignSetting[] {
  const [sets, how, file = '', namedIn = ''] = text.split('\n')
  const isLater = namedIn.endsWith('.conf') && posix.basename(namedIn) > DROP_IN_NAME
  if (how === 'reset' && !isLater) return []
  return [{ file: printable(file), sets: sets === 'roots' ? sets : 'proxy', wins: how === 'final' || isLater }]
}

function readAssignments(text = ''): Map<string, string> {
  return new Map(text.split('\n').map((line) => [line.split('=', 1)[0] ?? '', line.slice(line.indexOf('=') + 1)]))
}
