import { posix } from 'node:path'
import { type BasicFacts, readBasicFacts } from '../../../core/node/facts.js'
import { clusterDomainOf, type KubeletFacts, newerThanProcess, readKubelet } from '../../../core/node/kubelet.js'
import { readLastRestart, staysDown } from '../../../core/node/last-restart.js'
import { onceIdle, type RemoteNode } from '../../../core/node/remote-node.js'
import type { Reply } from '../../../core/node/reply.js'
import type { CertletError } from '../../../lib/errors.js'
import { printable } from '../../../lib/text.js'
import { normalizeName } from '../../../lib/x509/names.js'
import { CA_FOLDER, CERT_DIRS, DROP_IN_NAME, dropInOf, ENV_FILE, LAYOUT, PATHS, UNITS } from './files.js'

export interface NodeNetwork {
  hostname: string
  addresses: BasicFacts['addresses']
  apiEndpoint: string | undefined
  clusterDomain: string | undefined
}

export interface UnitProxy {
  unit: string
  state: 'absent' | 'stopped' | 'running'
  /** Whether it has certlet's drop-in. */
  managed: boolean
  /** Redacted on the node. */
  running: { httpsProxy?: string; httpProxy?: string; noProxy?: string }
  /** Others' files that set proxy variables for it. */
  foreign: string[]
}

/** Someone else's file that sets what certlet would. */
export interface ForeignSetting {
  file: string
  sets: 'proxy' | 'roots'
  /** Whether it would have the last word. */
  wins: boolean
}

export interface UnitFacts extends UnitProxy {
  pid: number
  rivals: ForeignSetting[]
  /** Whether systemd has read the drop-in. */
  loaded: boolean
  /** Whether the process got its variables from certlet. */
  fromCertlet: boolean
  /** Whether the process has what the environment file now says, credentials too. */
  asFile: boolean
  caDigest: string
  killMode: string
  /** The units whose restart restarts this one. */
  follows: string[]
  newerThanProcess: string | undefined
}

export interface ProxyFile {
  owner: 'nobody' | 'certlet' | 'other'
  format: number
  /** Redacted on the node, and empty unless it is certlet's. */
  text: string
}

/** A change that was made, and neither proven nor undone. */
export interface Unproven {
  format: number
  units: string[]
  /** Whether the kubelet served before it. */
  serving: boolean
  reverting: boolean
}

export interface ProxyFacts extends BasicFacts {
  own: NodeNetwork
  units: UnitFacts[]
  hasSystemd: boolean
  kubelet: KubeletFacts
  /** Set if the node has joined, and its kubelet does not run. */
  kubeletDown: CertletError | undefined
  /** `containers` is undefined if Docker could not be asked. */
  docker: { liveRestore: boolean; containers: number | undefined }
  files: Map<string, ProxyFile>
  envIsPrivate: boolean
  /** Folders that certlet made or would make, innermost first. */
  ownFolders: string[]
  /** Whether an interrupted run left drafts or backups. */
  leftovers: boolean
  unproven: Unproven | undefined
  /** A file that shows an NVIDIA GPU. */
  gpu: string | undefined
  hasStore: boolean
  /** Of the settings that were last applied, from whichever checkout. */
  settingsDigest: string | undefined
  /** As the node printed them, to tell whether the files have changed since. */
  headings: string
}

export function inspectProxy(node: RemoteNode, steps = 1): Promise<ProxyFacts> {
  return onceIdle(steps, async () => readProxyFacts(await node.runAgainIfDropped('inspect_proxy', LAYOUT)))
}

function readProxyFacts(reply: Reply): ProxyFacts {
  const outline = readBasicFacts(reply)
  const { addresses, apiEndpoint } = outline
  const hostname = normalizeName(reply.text('hostname') ?? '') ?? ''
  const files = new Map(PATHS.map((path) => [path, readFile(reply.about(path))]))
  const [, live, containers] = /^(true|false) (\d+)$/.exec(reply.text('docker info') ?? '') ?? []
  const made = reply.all('own-folder')
  return {
    ...outline,
    own: { hostname, addresses, apiEndpoint, clusterDomain: clusterDomainOf(reply) },
    units: UNITS.map((unit) => readUnit(unit, reply.about(unit), files.get(dropInOf(unit)))),
    hasSystemd: UNITS.some((unit) => reply.text(`${unit} properties`)?.includes('LoadState=')),
    kubelet: readKubelet(reply),
    // Whoever stopped it, a change of proxy does not start it.
    kubeletDown: staysDown({ ...outline, lastRestart: { ...readLastRestart(reply), leftDown: false } }),
    docker: {
      liveRestore: live ? live === 'true' : reply.has('docker live-restore'),
      containers: containers ? Number(containers) : undefined,
    },
    files,
    envIsPrivate: reply.has('private'),
    ownFolders: PATHS.map((path) => posix.dirname(path)).filter((path) => path === CA_FOLDER || made.includes(path)),
    leftovers: reply.has('leftovers') || reply.has('unproven'),
    unproven: readUnproven(reply.text('unproven')),
    gpu: reply.text('gpu'),
    hasStore: reply.has('has-store'),
    settingsDigest: reply.text('settings-digest'),
    headings: reply.text('headings') ?? '',
  }
}

function readUnproven(text: string | undefined): Unproven | undefined {
  if (!text) return undefined
  const [format, restarts = '', serving, ...rest] = text.split('\n')
  const units = UNITS.filter((unit) => restarts.includes(`${unit}:`))
  return { format: Number(format), units, serving: Boolean(serving), reverting: rest.includes('reverting') }
}

function readFile(reply: Reply): ProxyFile {
  const heading = reply.text('heading') ?? ''
  const format = Number(/proxy format (\d+)/.exec(heading)?.[1] ?? 0)
  return {
    owner: format ? 'certlet' : heading === 'absent' ? 'nobody' : 'other',
    format,
    text: reply.text('text') ?? '',
  }
}

function readUnit(unit: string, reply: Reply, dropIn: ProxyFile | undefined): UnitFacts {
  const properties = readAssignments(reply.text('properties'))
  const variables = readAssignments(reply.text('variables'))
  const property = (name: string): string => properties.get(name) ?? ''
  const pid = Number(/^\d{1,10}$/.exec(property('MainPID'))?.[0] ?? 0)
  const isAbsent = ['', 'not-found', 'masked'].includes(property('LoadState'))
  const rivals = reply.all('rival').flatMap(readRival)
  const running: UnitProxy['running'] = {}
  for (const [key, name] of [
    ['httpsProxy', 'HTTPS_PROXY'],
    ['httpProxy', 'HTTP_PROXY'],
    ['noProxy', 'NO_PROXY'],
  ] as const) {
    const value = variables.get(name) || variables.get(name.toLowerCase())
    if (value) running[key] = printable(value)
  }
  const foreign = rivals.filter(({ sets }) => sets === 'proxy').map(({ file }) => file)
  return {
    unit,
    state: isAbsent ? 'absent' : pid ? 'running' : 'stopped',
    managed: dropIn?.owner === 'certlet',
    running,
    foreign: [...new Set(dropIn?.owner === 'other' ? [...foreign, dropInOf(unit)] : foreign)],
    pid,
    rivals,
    loaded: (reply.text('properties') ?? '').includes(ENV_FILE),
    fromCertlet: variables.has('CERTLET_PROXY'),
    asFile: reply.has('as-file'),
    caDigest: variables.get('SSL_CERT_DIR') === CERT_DIRS ? (variables.get('CERTLET_PROXY_CA') ?? '') : '',
    killMode: printable(property('KillMode')),
    follows: UNITS.filter((other) =>
      ['Requires', 'BindsTo', 'PartOf'].some((name) => property(name).split(' ').includes(`${other}.service`)),
    ),
    newerThanProcess: newerThanProcess(reply),
  }
}

// Any EnvironmentFile beats any Environment, and the process's own flags and files beat both.
function readRival(text: string): ForeignSetting[] {
  const [sets, how, file = '', namedIn = ''] = text.split('\n')
  const isLater = namedIn.endsWith('.conf') && posix.basename(namedIn) > DROP_IN_NAME
  if (how === 'reset' && !isLater) return []
  return [{ file: printable(file), sets: sets === 'roots' ? sets : 'proxy', wins: how === 'final' || isLater }]
}

function readAssignments(text = ''): Map<string, string> {
  return new Map(text.split('\n').map((line) => [line.split('=', 1)[0] ?? '', line.slice(line.indexOf('=') + 1)]))
}
