// Compares a node's files and running units with the proxy that it should have.
import type { ProxySettings } from '../../../core/folder/model.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import source from './compare.sh?raw'
import { hasCredentials, type ProxyFacts, type UnitFacts } from './facts.js'
import {
  CA_FILE,
  caDigestOf,
  type DesiredProxy,
  dropInOf,
  ENV_FILE,
  fileText,
  LAYOUT,
  PATHS,
  proxyUrl,
} from './files.js'
import { conflictsOf, unmanageableError } from './guards.js'
import { proxyShell, refuseExposedPassword, secretIfNeeded } from './script.js'

const COMPARE_CREDENTIALS = { entry: 'compare_credentials', ...proxyShell(source) }
const COMPARE_USER = { entry: 'compare_user', ...proxyShell(source) }

export interface Drift {
  /** A unit, or "files" for the files that the units share. */
  unit: string
  reason: string
}

export interface ProxyDiff {
  writes: string[]
  removals: string[]
  /** Running units whose variables differ. */
  stale: Drift[]
  /** Units whose drop-in systemd has not loaded. */
  unloaded: string[]
}

/** With credentials 'unknown', everything else is compared. */
export async function diffProxy(
  node: RemoteNode,
  facts: ProxyFacts,
  desired: DesiredProxy | undefined,
  credentials?: 'unknown',
): Promise<ProxyDiff> {
  if (!desired) return diffToRemoval(facts)
  const present = facts.units.filter(({ exists }) => exists)
  const hasRightCredentials = await compareCredentials(node, facts, desired, credentials)
  const isCurrent = (path: string): boolean =>
    comparable(facts.files.get(path)?.text) === comparable(fileText(path, desired)) &&
    (path !== ENV_FILE || (facts.envIsPrivate && hasRightCredentials()))
  const paths = [...(desired.ca ? [CA_FILE] : []), ENV_FILE, ...present.map(({ unit }) => dropInOf(unit))]
  return {
    writes: paths.filter((path) => !isCurrent(path)),
    removals: !desired.ca && facts.files.get(CA_FILE)?.owner === 'certlet' ? [CA_FILE] : [],
    stale: present.flatMap((one) => {
      const reason = one.pid > 0 && differenceOf(one, desired, hasRightCredentials(one))
      return reason ? { unit: one.unit, reason } : []
    }),
    unloaded: present.filter(({ dropInLoaded }) => !dropInLoaded).map(({ unit }) => unit),
  }
}

function diffToRemoval({ files, units }: ProxyFacts): ProxyDiff {
  // If the environment file is someone else's, a restart changes only a unit that loses certlet's drop-in.
  const affected = files.get(ENV_FILE)?.owner === 'other' ? units.filter(({ managed }) => managed) : units
  return {
    writes: [],
    removals: PATHS.filter((path) => files.get(path)?.owner === 'certlet'),
    stale: affected.filter((one) => one.fromCertlet).map(({ unit }) => ({ unit, reason: "runs with certlet's proxy" })),
    unloaded: [],
  }
}

/** Returns a test of a unit's process, or without one of the environment file. Credentials never leave the node. */
async function compareCredentials(
  node: RemoteNode,
  { units, files }: ProxyFacts,
  desired: DesiredProxy,
  credentials: 'unknown' | undefined,
): Promise<(unit?: UnitFacts) => boolean> {
  const file = files.get(ENV_FILE)
  // Unknown credentials must at least be present, and be the same in the file and in each process.
  if (credentials === 'unknown') return (unit) => hasCredentials(unit ?? file) && (unit?.matchesEnvFile ?? true)
  if (!desired.credentials) return (unit) => !hasCredentials(unit ?? file)
  refuseExposedPassword(node, desired)
  const processes = units.flatMap(({ unit, pid }) => (pid ? `${unit}:${pid}` : [])).join(' ')
  const proxies = secretIfNeeded(desired, bothUrls(desired))
  const reply = await node.run(COMPARE_CREDENTIALS, { ...LAYOUT, processes, desired_proxies: proxies })
  return (unit) => reply.has(unit?.unit ?? 'file')
}

/** Whether the node's environment file has this user, with any password, at these proxies. */
export async function hasUser(node: RemoteNode, proxy: ProxySettings, user: string): Promise<boolean> {
  const users = bothUrls({ ...proxy, credentials: { user, password: '' } })
  return (await node.run(COMPARE_USER, { ...LAYOUT, desired_users: users })).has('same')
}

const bothUrls = ({ httpsProxy, httpProxy, credentials }: DesiredProxy): string =>
  `${proxyUrl(httpsProxy, credentials)} ${proxyUrl(httpProxy, credentials)}`

const withoutLogin = (text: string): string => text.replace(/(?<=:\/\/).*@/g, '')
const comparable = (fileText = ''): string => withoutLogin(fileText.replace(/^#.*\n?/gm, '').trim())

function differenceOf(unit: UnitFacts, desired: DesiredProxy, hasRightCredentials: boolean): string | undefined {
  const { running, caDigest } = unit
  if (!running.httpsProxy && !running.httpProxy) return 'runs with no proxy'
  if (withoutLogin(running.httpsProxy) !== (desired.httpsProxy ?? '')) return 'runs with another HTTPS_PROXY'
  if (withoutLogin(running.httpProxy) !== (desired.httpProxy ?? '')) return 'runs with another HTTP_PROXY'
  if (running.noProxy !== desired.noProxy.join(',')) return 'runs with another NO_PROXY'
  if (caDigest !== caDigestOf(desired)) return caDigest ? 'runs with another proxy CA' : "runs without the proxy's CA"
  return hasRightCredentials ? undefined : 'runs with other credentials'
}

/** The first difference of each unit, and of the shared files. Empty if the node is as desired. */
export async function findDrift(
  node: RemoteNode,
  facts: ProxyFacts,
  desired: DesiredProxy | undefined,
  credentials?: 'unknown',
): Promise<Drift[]> {
  const unmanageable = desired && unmanageableError(facts)
  if (unmanageable) return [{ unit: 'kubelet', reason: unmanageable.message }]
  const diff = await diffProxy(node, facts, desired, credentials)
  const fileDrift = (path: string): string | undefined => {
    if (diff.removals.includes(path)) return `${path} is still there`
    if (!diff.writes.includes(path)) return undefined
    const reasons = { nobody: 'is missing', other: "is not certlet's", certlet: 'differs' }
    return `${path} ${reasons[facts.files.get(path)?.owner ?? 'nobody']}`
  }
  const unitDrift = (one: UnitFacts): string | undefined => {
    const winner = desired && conflictsOf(one, desired).find(({ wins }) => wins)
    if (winner) return `${winner.file} overrides certlet's setting`
    return (
      diff.stale.find(({ unit }) => unit === one.unit)?.reason ??
      fileDrift(dropInOf(one.unit)) ??
      (diff.unloaded.includes(one.unit) ? "systemd has not loaded certlet's drop-in" : undefined)
    )
  }
  const backups = facts.hasLeftovers ? 'an interrupted run left a backup, which may hold a password' : undefined
  return [
    ...facts.units.map((one) => ({ unit: one.unit, reason: unitDrift(one) })),
    { unit: 'files', reason: fileDrift(ENV_FILE) ?? fileDrift(CA_FILE) ?? backups },
  ].filter((drift): drift is Drift => drift.reason !== undefined)
}
