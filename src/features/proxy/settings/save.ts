// Writes proxy settings to the folder: certlet.yaml, the stored login, the copy of the CA and the approval.

import { join } from 'node:path'
import { isDeepStrictEqual } from 'node:util'
import { refuseLossyRewrite } from '../../../core/folder/config/config-file.js'
import type { Settings } from '../../../core/folder/config/schema.js'
import type { SettingEdit } from '../../../core/folder/config/setting-edit.js'
import type { ClusterFolder } from '../../../core/folder/folder.js'
import { refuseTracked } from '../../../core/folder/git-guard.js'
import { withFolderLock } from '../../../core/folder/lock/folder-lock.js'
import type { ProxySettings } from '../../../core/folder/model.js'
import { refreshSchema } from '../../../core/folder/scaffold.js'
import { removeIfPresent } from '../../../core/folder/storage/durable.js'
import { isApproved, writeApproval } from '../../../core/proxy/approval.js'
import * as store from '../../../core/proxy/store.js'
import { codeOf, InputError } from '../../../lib/errors.js'

export interface NewSettings extends Pick<Settings, 'proxy' | 'sshProxy'> {
  /** A login to store. */
  login?: store.StoredLogin | undefined
  caCopy?: string | undefined
  /** Whether the operator approves sending the credentials to these proxies. */
  approve?: boolean
}

export interface SettingsChange extends Pick<Settings, 'proxy' | 'sshProxy'> {
  /** Keys of settings.proxy, and "sshProxy". */
  changed: string[]
  /** Files, by their path in the folder. */
  removed: string[]
  notices: string[]
}

/** `decide` gets the folder as it is once the lock is held, and may add to `notices`. */
export function saveSettings(
  folder: ClusterFolder,
  { dryRun = false, notices }: { dryRun?: boolean | undefined; notices: string[] },
  decide: (current: ClusterFolder) => NewSettings,
): Promise<SettingsChange> {
  const work = async (): Promise<SettingsChange> => {
    const current = folder.reread()
    return { ...(await save(current, decide(current), dryRun)), notices: [...new Set(notices)] }
  }
  return dryRun ? work() : withFolderLock(folder.dir, work)
}

async function save(folder: ClusterFolder, wanted: NewSettings, dryRun: boolean) {
  const { dir, settings } = folder
  const { proxy, sshProxy, login, caCopy } = wanted
  const before = toYamlFields(settings.proxy)
  const after = toYamlFields(proxy)
  const parts = Object.keys(after).filter((part) => !isDeepStrictEqual(before[part], after[part]))
  const changed = new Set(parts)
  const edits: SettingEdit[] = []
  if (sshProxy !== settings.sshProxy) {
    edits.push({ path: ['sshProxy'], value: sshProxy })
    changed.add('sshProxy')
  }
  if (settings.proxy && proxy) edits.push(...parts.map((part) => ({ path: ['proxy', part], value: after[part] })))
  else if (parts.length > 0) edits.push({ path: ['proxy'], value: proxy && after })
  if (edits.length > 0) refuseSideEffects(folder, edits, wanted)
  const isNewCa = caCopy !== undefined && caCopy !== store.readCaCopy(dir)
  if (isNewCa) changed.add('caFile')
  const logins = login ? readableLogins(dir) : []
  if (login && !isDeepStrictEqual(logins, [login])) changed.add('credentials')
  const isNewApproval = proxy && wanted.approve && !isApproved(dir, proxy)
  if (isNewApproval && parts.length === 0) changed.add('credentials')
  if (login) refuseTracked([{ path: join(dir, store.STORED_LOGINS), what: "the proxy's password" }])
  const result = { proxy, sshProxy, changed: [...changed], removed: store.unusedFiles(dir, proxy) }
  if (dryRun) return result

  // certlet.yaml must never refer to a missing file: new files are written before it changes, old ones removed after.
  const otherLogins = logins.filter(({ hosts }) => !isDeepStrictEqual(hosts, login?.hosts))
  if (proxy || sshProxy) refreshSchema(dir)
  if (login) store.writeLogins(dir, [login, ...otherLogins])
  if (isNewCa) store.writeCaCopy(dir, caCopy)
  if (edits.length > 0) await folder.editSettings(edits)
  if (isNewApproval) writeApproval(dir, proxy)
  if (!proxy?.credentials) removeIfPresent(join(dir, store.APPROVAL))
  if (login && otherLogins.length > 0) store.writeLogins(dir, [login])
  // proxy/.gitignore stays: a colleague's clone may still hold a password that it hides.
  for (const path of result.removed) removeIfPresent(join(dir, path))
  return result
}

/** A damaged file counts as empty, because storing a new login is the way to repair it. */
function readableLogins(dir: string): store.StoredLogin[] {
  try {
    return store.readLogins(dir)
  } catch (error) {
    if (codeOf(error) === 'bad-state') return []
    throw error
  }
}

function toYamlFields(proxy: ProxySettings | undefined): Record<string, unknown> {
  const { httpsProxy, httpProxy, noProxy, caFile, credentials } = proxy ?? {}
  return { httpsProxy, httpProxy, noProxy: noProxy?.length ? noProxy : undefined, caFile, credentials }
}

/** Through a YAML anchor or merge key, an edit may change more than was asked, or less. */
function refuseSideEffects(folder: ClusterFolder, edits: SettingEdit[], { proxy, sshProxy }: NewSettings): void {
  refuseLossyRewrite(folder.dir)
  const plain = (value: object): unknown => JSON.parse(JSON.stringify(value))
  const expected = { settings: { ...folder.settings, proxy, sshProxy }, nodes: folder.nodes }
  let cause: unknown
  try {
    const { settings, nodes } = folder.preview(edits)
    if (isDeepStrictEqual(plain({ settings, nodes }), plain(expected))) return
  } catch (error) {
    cause = error
  }
  const hint = 'Edit certlet.yaml by hand, or write the values out without "&", "*" and "<<".'
  const message = 'the proxy settings in certlet.yaml are tied to others by an anchor'
  throw new InputError('bad-config', message, hint, { cause })
}
