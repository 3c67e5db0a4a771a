// Writes proxy settings to the folder: certlet.yaml, the stored login, the copy of the CA and the approval.
import { join } from 'node:path'
import { isDeepStrictEqual } from 'node:util'
import { refuseLossyRewrite } from '../../../core/folder/config/config-file.js'
import type { SettingEdit } from '../../../core/folder/config/setting-edit.js'
import type { ClusterFolder } from '../../../core/folder/folder.js'
import { refuseTracked } from '../../../core/folder/git-guard.js'
import { withFolderLock } from '../../../core/folder/lock/folder-lock.js'
import type { ProxySettings, Settings } from '../../../core/folder/model.js'
import { refreshSchema } from '../../../core/folder/scaffold.js'
import { removeIfPresent } from '../../../core/folder/storage/durable.js'
import { isApproved, writeApproval } from '../../../core/proxy/approval.js'
import * as store from '../../../core/proxy/store.js'
import { InputError } from '../../../lib/errors.js'

export interface NewSettings extends Pick<Settings, 'proxy' | 'sshProxy'> {
  /** A login to store. `earlier` is what the file holds now. */
  login?: { wanted: store.StoredLogin; earlier: store.StoredLogin[] } | undefined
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

const PARTS = ['httpsProxy', 'httpProxy', 'noProxy', 'caFile', 'credentials'] as const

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

async function save(
  folder: ClusterFolder,
  wanted: NewSettings,
  dryRun: boolean,
): Promise<Omit<SettingsChange, 'notices'>> {
  const { dir } = folder
  const { proxy, sshProxy, login, caCopy } = wanted
  const [before, after] = [toYamlFields(folder.settings.proxy), toYamlFields(proxy)]
  const parts = PARTS.filter((part) => !isDeepStrictEqual(before[part], after[part]))
  const edits: SettingEdit[] = []
  if (sshProxy !== folder.settings.sshProxy) edits.push({ path: ['sshProxy'], value: sshProxy })
  const changed = new Set([...parts, ...edits.flatMap(({ path }) => path)])
  if (folder.settings.proxy && proxy)
    edits.push(...parts.map((part) => ({ path: ['proxy', part], value: after[part] })))
  else if (parts.length > 0) edits.push({ path: ['proxy'], value: proxy && after })
  if (edits.length > 0) refuseLossyRewrite(dir)
  if (edits.length > 0) refuseSideEffects(folder, edits, wanted)
  const newCa = caCopy !== undefined && caCopy !== store.readCaCopy(dir)
  if (newCa) changed.add('caFile')
  if (login && !isDeepStrictEqual(login.earlier, [login.wanted])) changed.add('credentials')
  const approved = proxy && wanted.approve && !isApproved(dir, proxy) ? proxy : undefined
  if (approved && parts.length === 0) changed.add('credentials')
  const removed = store.unusedFiles(dir, proxy)

  if (login) refuseTracked([{ path: join(dir, store.STORED_LOGINS), what: "the proxy's password" }])
  // certlet.yaml must never refer to a missing file: new files are written before it changes, old ones removed after.
  if (!dryRun) {
    const others = login?.earlier.filter(({ hosts }) => !isDeepStrictEqual(hosts, login.wanted.hosts)) ?? []
    if (proxy || sshProxy) refreshSchema(dir)
    if (login) store.writeLogins(dir, [login.wanted, ...others])
    if (newCa) store.writeCaCopy(dir, caCopy)
    if (edits.length > 0) await folder.editSettings(edits)
    if (approved) writeApproval(dir, approved)
    if (!proxy?.credentials) removeIfPresent(join(dir, store.APPROVAL))
    if (login && others.length > 0) store.writeLogins(dir, [login.wanted])
    // proxy/.gitignore stays: a colleague's clone may still hold a password that it hides.
    for (const path of removed) removeIfPresent(join(dir, path))
  }
  return { proxy, sshProxy, changed: [...changed], removed }
}

function toYamlFields(proxy: ProxySettings | undefined): Record<string, unknown> {
  const { httpsProxy, httpProxy, noProxy, caFile, credentials } = proxy ?? {}
  return { httpsProxy, httpProxy, noProxy: noProxy?.length ? noProxy : undefined, caFile, credentials }
}

/** Through a YAML anchor or merge key, an edit may change more than was asked, or less. */
function refuseSideEffects(folder: ClusterFolder, edits: SettingEdit[], { proxy, sshProxy }: NewSettings): void {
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
  throw new InputError('bad-config', 'the proxy settings in certlet.yaml are tied to others by an anchor', hint, {
    cause,
  })
}
