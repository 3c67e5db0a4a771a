// Reads which proxy a node's units run with, and which files set it.
import { posix } from 'node:path'
import { type BasicFacts, readBasicFacts } from '../../../core/node/facts.js'
import { clusterDomainOf, type KubeletFacts, newerThanProcess, readKubelet } from '../../../core/node/kubelet.js'
import { kubeletDownError, readLastRestart } from '../../../core/node/last-restart.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import type { Reply } from '../../../core/node/reply.js'
import { readUnfinished, type Unfinished } from '../../../core/node/transaction.js'
import type { CertletError } from '../../../lib/errors.js'
import { printable } from '../../../lib/text.js'
import { normalizeName } from '../../../lib/x509/names.js'
import source from './facts.sh?raw'
import {
  CA_FOLDER,
  CERT_DIRS,
  DROP_IN_NAME,
  dropInOf,
  ENV_FILE,
  FOLDER_MARKER,
  folderOf,
  LAYOUT,
  PATHS,
  UNITS,
} from './files.js'
import { proxyScript } from './script.js'

const INSPECT_PROXY = proxyScript('inspect_proxy', source, ['facts', 'kubelet-start', 'transaction'])

export interface NodeNetwork {
  hostname: string
  addresses: BasicFacts['addresses']
  apiEndpoint: string | undefined
  clusterDomain: string | undefined
}

/** Someone else's file that sets a variable which certlet sets too. */
export interface ForeignSetting {
  file: string
  sets: 'proxy' | 'roots'
  /** Whether it would override certlet's setting. */
  wins: boolean
}

export interface UnitFacts {
  unit: string
  state: 'absent' | 'stopped' | 'running'
  /** Whether it has certlet's drop-in. */
  managed: boolean
  /** The process's variables, redacted on the node; empty where unset. */
  running: { httpsProxy: string; httpProxy: string; noProxy: string }
  /** Other people's files that set proxy variables for it. */
  foreign: string[]
  pid: number
  foreignSettings: ForeignSetting[]
  dropInLoaded: boolean
  /** Whether the process got its variables from certlet. */
  fromCertlet: boolean
  /** Whether the process's variables, with the credentials, equal those in the environment file. */
  matchesEnvFile: boolean
  caDigest: string
  killMode: string
  /** The units whose restart makes systemd restart this one too. */
  restartsWith: string[]
  newerThanProcess: string | undefined
}

export interface ProxyFile {
  owner: 'nobody' | 'certlet' | 'other'
  format: number
  /** Redacted on the node, and empty unless it is certlet's. */
  text: string
}

export interface ProxyFacts extends BasicFacts {
  network: NodeNetwork
  units: UnitFacts[]
  hasSystemd: boolean
  kubelet: KubeletFacts
  /** Set if the node has joined, and its kubelet does not run. */
  kubeletDown: CertletError | undefined
  /** `containers` is undefined if Docker could not be asked. */
  docker: { liveRestore: boolean; containers: number | undefined }
  files: Map<string, ProxyFile>
  envIsPrivate: boolean
  /** The folders that certlet created or would create, and so removes once they are empty. */
  ownFolders: string[]
  /** Whether an interrupted run left drafts, backups or an open transaction. */
  hasLeftovers: boolean
  unfinished: Unfinished | undefined
  /** An earlier version's record of an unfinished change; empty if there is none. */
  legacyRecord: string
  /** A file that shows an NVIDIA GPU. */
  gpu: string | undefined
  /** The digest of the settings that any checkout last applied. */
  settingsDigest: string | undefined
  /** The files' first lines, by which the node tells later whether the files have changed. */
  headings: string
}

export async function inspectProxy(node: RemoteNode): Promise<ProxyFacts> {
  const reply = await node.run(INSPECT_PROXY, { ...LAYOUT, folder_marker: FOLDER_MARKER })
  const basic = readBasicFacts(reply)
  const { addresses, apiEndpoint } = basic
  const hostname = normalizeName(reply.text('hostname') ?? '') ?? ''
  const files = new Map(PATHS.map((path) => [path, readFile(reply.about(path))]))
  const [, live, containers] = /^(true|false) (\d+)$/.exec(reply.text('docker info') ?? '') ?? []
  const ownFolders = reply.all('own-folder')
  const unfinished = readUnfinished(reply)
  return {
    ...basic,
    network: { hostname, addresses, apiEndpoint, clusterDomain: clusterDomainOf(reply) },
    units: UNITS.map((unit) => readUnit(unit, reply.about(unit), files.get(dropInOf(unit)))),
    hasSystemd: UNITS.some((unit) => reply.text(`${unit} properties`)?.includes('LoadState=')),
    kubelet: readKubelet(reply),
    // A change of proxy never starts a kubelet, even one that certlet left down.
    kubeletDown: kubeletDownError({ ...basic, lastRestart: { ...readLastRestart(reply), leftDown: false } }),
    docker: {
      liveRestore: live ? live === 'true' : reply.has('docker live-restore'),
      containers: containers ? Number(containers) : undefined,
    },
    files,
    envIsPrivate: reply.has('private'),
    ownFolders: PATHS.map(folderOf).filter((path) => path === CA_FOLDER || ownFolders.includes(path)),
    hasLeftovers: reply.has('leftovers') || reply.has('legacy-record') || unfinished !== undefined,
    unfinished,
    legacyRecord: reply.text('legacy-record') ?? '',
    gpu: reply.text('gpu'),
    settingsDigest: reply.text('settings-digest'),
    headings: reply.text('headings') ?? '',
  }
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
  const foreignSettings = reply.all('foreign').flatMap(readForeignSetting)
  // As in Go, the upper-case variable wins unless it is empty.
  const variable = (name: string) => printable(variables.get(name) || variables.get(name.toLowerCase()) || '')
  const foreign = foreignSettings.filter(({ sets }) => sets === 'proxy').map(({ file }) => file)
  return {
    unit,
    state: isAbsent ? 'absent' : pid ? 'running' : 'stopped',
    managed: dropIn?.owner === 'certlet',
    running: { httpsProxy: variable('HTTPS_PROXY'), httpProxy: variable('HTTP_PROXY'), noProxy: variable('NO_PROXY') },
    foreign: [...new Set(dropIn?.owner === 'other' ? [...foreign, dropInOf(unit)] : foreign)],
    pid,
    foreignSettings,
    dropInLoaded: (reply.text('properties') ?? '').includes(ENV_FILE),
    fromCertlet: variables.has('CERTLET_PROXY'),
    matchesEnvFile: reply.has('matches-env-file'),
    caDigest: variables.get('SSL_CERT_DIR') === CERT_DIRS ? (variables.get('CERTLET_PROXY_CA') ?? '') : '',
    killMode: printable(property('KillMode')),
    restartsWith: UNITS.filter((other) =>
      ['Requires', 'BindsTo', 'PartOf'].some((name) => property(name).split(' ').includes(`${other}.service`)),
    ),
    newerThanProcess: newerThanProcess(reply),
  }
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
