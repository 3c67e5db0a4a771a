// Which proxies the operator of this checkout has let a source's credentials go to. No commit can change it.
import { lstatSync } from 'node:fs'
import { join } from 'node:path'
import { isDeepStrictEqual } from 'node:util'
import * as z from 'zod/mini'
import type { ProxySettings } from '../folder/model.js'
import { writeDurably } from '../folder/storage/durable.js'
import { readStateFile } from '../folder/storage/state-file.js'
import { APPROVAL, makeProxyFolder, removeFile } from './store.js'

const VERSION = 1
/** Git ignores the file, but a commit can force one in. Git never checks a file out with this mode. */
const MODE = 0o400

export interface Approval {
  source: Record<string, string>
  /** Scheme, host and port. */
  proxies: string[]
}

const schema = z.object({
  version: z.literal(VERSION),
  source: z.record(z.string(), z.string()),
  proxies: z.array(z.string()),
})

export function originsOf({ httpsProxy, httpProxy }: ProxySettings): string[] {
  return [...new Set([httpsProxy, httpProxy].flatMap((url) => (url ? [new URL(url).origin] : [])))]
}

export function readApproval(dir: string): Approval | undefined {
  const found = lstatSync(join(dir, APPROVAL), { throwIfNoEntry: false })
  if (!found?.isFile() || (found.mode & 0o777) !== MODE) return undefined
  return readStateFile(join(dir, APPROVAL), VERSION, schema, 'Delete it, then: certlet proxy set --keep-credentials')
}

export function approves(approval: Approval | undefined, proxy: ProxySettings): boolean {
  if (!approval || !isDeepStrictEqual(approval.source, { ...proxy.credentials })) return false
  return originsOf(proxy).every((origin) => approval.proxies.includes(origin))
}

/** The caller holds the folder's lock. */
export function writeApproval(dir: string, proxy: ProxySettings): void {
  const approval = { version: VERSION, source: proxy.credentials, proxies: originsOf(proxy) }
  makeProxyFolder(dir)
  // Or a link in its place would be written through.
  removeFile(dir, APPROVAL)
  writeDurably(join(dir, APPROVAL), `${JSON.stringify(approval, null, 2)}\n`, MODE)
}
