import type { RemoteNode } from '../../../core/node/remote-node.js'
import { Secret } from '../../../core/node/secret.js'
import { type ProxyServer, proxyText } from '../../../lib/net/proxy.js'
import type { ForeignSetting, ProxyFacts, UnitFacts } from './facts.js'
import {
  CA_FILE,
  caText,
  digestOf,
  dropInOf,
  dropInText,
  ENV_FILE,
  envText,
  LAYOUT,
  meaningOf,
  PATHS,
  type Setting,
} from './files.js'

/** Undefined in place of a wish means: take away what certlet wrote. */
export interface DesiredProxy {
  https?: ProxyServer | undefined
  http?: ProxyServer | undefined
  noProxy: string[]
  ca?: string | undefined
}

export interface Drift {
  /** A unit, or "files" for those that the units share. */
  unit: string
  reason: string
}

/** What lies between a node and a wish. */
export interface ProxyDiff {
  writes: string[]
  removals: string[]
  /** Running processes that are not as wished. */
  stale: Drift[]
  /** Units for which systemd goes by other drop-ins than it should. */
  unloaded: string[]
}

export function settingOf({ https, http, noProxy, ca }: DesiredProxy): Setting {
  return {
    httpsProxy: https ? proxyText(https) : '',
    httpProxy: http ? proxyText(http) : '',
    noProxy: noProxy.join(','),
    caDigest: ca ? digestOf(ca.trim()) : '',
  }
}

const hasCredentials = (wish: DesiredProxy): boolean => Boolean(wish.https?.credentials ?? wish.http?.credentials)

export const sealedIfSecret = (wish: DesiredProxy, text: string): Secret | string =>
  hasCredentials(wish) ? new Secret(text, "the proxy's password") : text

export function requireWayForCredentials(node: RemoteNode, wish: DesiredProxy): void {
  if (!hasCredentials(wish)) return
  const hint = 'Reach the node over SSH or with --via qga, or let the proxy admit its address without a password.'
  node.requirePrivateInput("the proxy's password", hint)
}

export const rivalsOf = ({ rivals }: UnitFacts, wish: DesiredProxy): ForeignSetting[] =>
  rivals.filter(({ sets }) => sets === 'proxy' || wish.ca)

/** Empty when files and running processes are as wished. With credentials 'unknown', all but those are compared. */
export async function proxyDrift(
  node: RemoteNode,
  facts: ProxyFacts,
  wish: DesiredProxy | undefined,
  credentials?: 'unknown',
): Promise<Drift[]> {
  if (wish && !facts.hasSystemd) return [{ unit: 'kubelet', reason: 'the node has no systemd' }]
  const { distribution } = facts.kubelet
  if (wish && distribution)
    return [{ unit: 'kubelet', reason: `${distribution} runs it, and takes its proxy from its own files` }]
  if (wish && facts.units.every(({ state }) => state === 'absent'))
    return [{ unit: 'kubelet', reason: 'there is no such unit' }]
  const gap = await diffProxy(node, facts, wish, credentials)
  const aboutFile = (path: string): string | undefined => {
    if (gap.removals.includes(path)) return `${path} is still there`
    if (!gap.writes.includes(path)) return undefined
    const owner = facts.files.get(path)?.owner
    return `${path} ${owner === 'nobody' ? 'is missing' : owner === 'other' ? "is not certlet's" : 'is not as wanted'}`
  }
  const aboutUnit = (one: UnitFacts): string | undefined => {
    const winner = wish && rivalsOf(one, wish).find(({ wins }) => wins)
    return (
      (winner ? `${winner.file} overrides certlet's setting` : undefined) ??
      gap.stale.find(({ unit }) => unit === one.unit)?.reason ??
      aboutFile(dropInOf(one.unit)) ??
      (gap.unloaded.includes(one.unit) ? 'systemd has not read its drop-ins anew' : undefined)
    )
  }
  const leftovers = facts.leftovers ? 'an interrupted run left a backup, which may hold a password' : undefined
  return [
    ...facts.units.map((one) => ({ unit: one.unit, reason: aboutUnit(one) })),
    { unit: 'files', reason: aboutFile(ENV_FILE) ?? aboutFile(CA_FILE) ?? leftovers },
  ].filter((drift): drift is Drift => drift.reason !== undefined)
}

export async function diffProxy(
  node: RemoteNode,
  facts: ProxyFacts,
  wish: DesiredProxy | undefined,
  credentials?: 'unknown',
): Promise<ProxyDiff> {
  if (!wish) return gapToNothing(facts)
  const setting = settingOf(wish)
  const present = facts.units.filter(({ state }) => state !== 'absent')
  const running = present.filter(({ state }) => state === 'running')
  const rightLogin = await compareCredentials(node, facts, wish, credentials)
  const holds = (path: string, text: string): boolean =>
    withoutLogin(meaningOf(facts.files.get(path)?.text ?? '')) === withoutLogin(meaningOf(text))
  const envIsRight = holds(ENV_FILE, envText(setting)) && rightLogin('file') && facts.envIsPrivate
  return {
    writes: [
      ...(wish.ca && !holds(CA_FILE, caText(wish.ca)) ? [CA_FILE] : []),
      ...(envIsRight ? [] : [ENV_FILE]),
      ...present.map(({ unit }) => dropInOf(unit)).filter((path) => !holds(path, dropInText())),
    ],
    removals: !wish.ca && facts.files.get(CA_FILE)?.owner === 'certlet' ? [CA_FILE] : [],
    stale: running.flatMap((one) => {
      const reason = differenceOf(one, setting) ?? (rightLogin(one.unit) ? undefined : 'runs with other credentials')
      return reason ? [{ unit: one.unit, reason }] : []
    }),
    unloaded: present.filter(({ loaded }) => !loaded).map(({ unit }) => unit),
  }
}

function gapToNothing({ files, units }: ProxyFacts): ProxyDiff {
  const removals = PATHS.filter((path) => files.get(path)?.owner === 'certlet')
  // Someone else's file in certlet's place would give a process the same again.
  const stale = files.get(ENV_FILE)?.owner === 'other' ? units.filter(({ managed }) => managed) : units
  return {
    writes: [],
    removals,
    stale: stale.filter((one) => one.fromCertlet).map(({ unit }) => ({ unit, reason: "runs with certlet's proxy" })),
    unloaded: [],
  }
}

const withoutLogin = (text = ''): string => text.replace(/(?<=:\/\/).*@/g, '')

function differenceOf({ running, caDigest }: UnitFacts, setting: Setting): string | undefined {
  if (!running.httpsProxy && !running.httpProxy) return 'runs with no proxy'
  if (withoutLogin(running.httpsProxy) !== withoutLogin(setting.httpsProxy)) return 'runs with another HTTPS_PROXY'
  if (withoutLogin(running.httpProxy) !== withoutLogin(setting.httpProxy)) return 'runs with another HTTP_PROXY'
  if ((running.noProxy ?? '') !== setting.noProxy) return 'runs with another NO_PROXY'
  if (caDigest !== setting.caDigest) return caDigest ? 'runs with another proxy CA' : "runs without the proxy's CA"
  return undefined
}

/** Gives a test of whether a unit's process, or the "file", has the right credentials. */
async function compareCredentials(
  node: RemoteNode,
  { units, files }: ProxyFacts,
  wish: DesiredProxy,
  credentials: 'unknown' | undefined,
): Promise<(holder: string) => boolean> {
  const unitOf = (name: string): UnitFacts | undefined => units.find(({ unit }) => unit === name)
  const file = files.get(ENV_FILE)
  const shown = (holder: string): string =>
    holder === 'file' ? (file?.text ?? '') : Object.values(unitOf(holder)?.running ?? {}).join()
  // Even unknown ones must be there, and be the same in the file and in each process.
  if (credentials === 'unknown') return (holder) => shown(holder).includes('@') && (unitOf(holder)?.asFile ?? true)
  if (!hasCredentials(wish)) return (holder) => !shown(holder).includes('@')
  requireWayForCredentials(node, wish)
  const { httpsProxy, httpProxy } = settingOf(wish)
  const processes = units.flatMap(({ unit, pid }) => (pid ? [`${unit}:${pid}`] : [])).join(' ')
  const parameters = { ...LAYOUT, processes, wanted_proxies: sealedIfSecret(wish, `${httpsProxy} ${httpProxy}`) }
  const reply = await node.runAgainIfDropped('compare_proxy', parameters)
  return (holder) => reply.has(holder)
}

/** Whether the node's file has this user, with any password, at the proxies for HTTPS and for HTTP. */
export async function hasUser(node: RemoteNode, user: string, urls: readonly (URL | undefined)[]): Promise<boolean> {
  const users = urls.map((url) => (url ? proxyText({ url, credentials: { user, password: '' } }) : '')).join(' ')
  return (await node.runAgainIfDropped('compare_proxy_user', { ...LAYOUT, wanted_users: users })).has('same')
}
