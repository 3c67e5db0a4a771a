// Decides which proxies the credentials may be sent to. certlet.yaml cannot decide that, because anyone who can commit
// to it could name another proxy. So `proxy set` keeps an approval that only this checkout has.
import { lstatSync } from 'node:fs'
import { join } from 'node:path'
import { isDeepStrictEqual } from 'node:util'
import * as z from 'zod/mini'
import { InputError } from '../../lib/errors.js'
import { printable } from '../../lib/text.js'
import type { CredentialsSource, ProxySettings } from '../folder/model.js'
import { removeIfPresent } from '../folder/storage/durable.js'
import { readStateFile, writeStateFile } from '../folder/storage/state-file.js'
import type { SourcedLogin } from './login.js'
import { APPROVAL, makeProxyFolder } from './store.js'
import { describeSource } from './values.js'

const VERSION = 1
/** Git ignores the file, but a commit can force one in. Git never checks a file out with this mode. */
const MODE = 0o400

const schema = z.object({
  source: z.record(z.string(), z.string()),
  /** Scheme, host and port. */
  proxies: z.array(z.string()),
})

function originsOf({ httpsProxy, httpProxy }: ProxySettings): string[] {
  return [...new Set([httpsProxy, httpProxy].flatMap((url) => (url ? [new URL(url).origin] : [])))]
}

/** Whether this checkout's approval covers these settings. Undefined if it has none. */
export function isApproved(dir: string, proxy: ProxySettings): boolean | undefined {
  const found = lstatSync(join(dir, APPROVAL), { throwIfNoEntry: false })
  if (!found?.isFile() || (found.mode & 0o777) !== MODE) return undefined
  const repair = 'Delete it, then: certlet proxy set --keep-credentials'
  const approval = readStateFile(join(dir, APPROVAL), VERSION, schema, repair)
  if (!approval || !isDeepStrictEqual(approval.source, { ...proxy.credentials })) return false
  return originsOf(proxy).every((origin) => approval.proxies.includes(origin))
}

/** The caller holds the folder's lock. */
export function writeApproval(dir: string, proxy: ProxySettings): void {
  makeProxyFolder(dir)
  // Otherwise the write would follow a link in its place.
  removeIfPresent(join(dir, APPROVAL))
  writeStateFile(join(dir, APPROVAL), VERSION, { source: proxy.credentials, proxies: originsOf(proxy) }, MODE)
}

/** Whether nodes already have this user at these proxies. Asked only in a checkout that has approved none. */
export type IsInUse = (proxy: ProxySettings, user: string) => Promise<boolean>

/** The first of these that exists decides: the proxies that the source names, the approval, what the nodes use. */
export async function refuseOtherProxy(
  dir: string,
  proxy: ProxySettings,
  source: CredentialsSource,
  login: SourcedLogin,
  isInUse?: IsInUse,
): Promise<void> {
  const origins = originsOf(proxy)
  const wanted = origins.join(' and ')
  const refusal = (cause: string, fix: string): InputError =>
    new InputError(
      'proxy-host-changed',
      printable(`the credentials in ${describeSource(source)} ${cause}`),
      `If certlet.yaml is right, ${fix}`,
    )
  const nameTheProxy =
    'secret' in source
      ? `give the Secret the key proxy, with ${origins.join(',')}`
      : `write them there as ${origins.map((origin) => origin.replace('//', '//USER:PASSWORD@')).join(' and, on a second line, ')}`
  if (login.proxies) {
    if (origins.every((origin) => login.proxies?.includes(origin))) return
    throw refusal(`name another proxy than ${wanted}`, `${nameTheProxy}.`)
  }
  if (isApproved(dir, proxy) ?? (await isInUse?.(proxy, login.user))) return
  throw refusal(
    `have not been approved for ${wanted} in this checkout`,
    `run certlet proxy set --keep-credentials. Or, as in CI, ${nameTheProxy}.`,
  )
}

/** Stored credentials name only hosts. An approval, if there is one, also fixes the scheme and the port. */
export function refuseOtherOrigin(dir: string, proxy: ProxySettings): void {
  if (isApproved(dir, proxy) !== false) return
  const message = `the stored credentials have not been approved for ${originsOf(proxy).join(' and ')}`
  const hint = 'If certlet.yaml is right, run certlet proxy set --keep-credentials.'
  throw new InputError('proxy-host-changed', message, hint)
}
