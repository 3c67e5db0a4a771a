// The proxy's files in the cluster folder. Whoever writes holds the folder's lock.
import { existsSync } from 'node:fs'
import { join } from 'node:path'
import * as z from 'zod/mini'
import type { Credentials } from '../../lib/net/proxy.js'
import { type Certificate, toPem } from '../../lib/x509/certificate.js'
import { pathIn } from '../folder/folder.js'
import { hideFromGit } from '../folder/git-guard.js'
import type { CredentialsSource, ProxySettings } from '../folder/model.js'
import { readPemFile } from '../folder/pem-file.js'
import { addLines } from '../folder/scaffold.js'
import { makeFolder, writeDurably } from '../folder/storage/durable.js'
import { readStateFile, writeStateFile } from '../folder/storage/state-file.js'

const PROXY = 'proxy'
export const STORED_CA = `${PROXY}/ca.crt`
export const STORED_LOGINS = `${PROXY}/credentials.json`
export const APPROVAL = `${PROXY}/approval.json`
export const PROXY_FILES = [STORED_CA, STORED_LOGINS]
const VERSION = 1
const CA_HEADING = '# A copy, made by certlet proxy set. certlet proxy unset removes it.\n'

/** Credentials are good only for the hosts that they were given for. */
export interface StoredLogin extends Credentials {
  hosts: string[]
}

const schema = z.object({
  logins: z.array(z.object({ hosts: z.array(z.string()), user: z.string(), password: z.string() })),
})

export function hostsOf({ httpsProxy, httpProxy }: Partial<ProxySettings>): string[] {
  return [...new Set([httpsProxy, httpProxy].flatMap((url) => (url ? [new URL(url).hostname] : [])))]
}

export const isStored = (dir: string, source: CredentialsSource | undefined): boolean =>
  source !== undefined && 'file' in source && pathIn(dir, source.file) === pathIn(dir, STORED_LOGINS)

export function readLogins(dir: string): StoredLogin[] {
  const repair = 'Store the credentials again: certlet proxy set --username USER'
  return readStateFile(join(dir, STORED_LOGINS), VERSION, schema, repair)?.logins ?? []
}

export const loginFor = (logins: readonly StoredLogin[], hosts: readonly string[]): StoredLogin | undefined =>
  logins.find((login) => hosts.every((host) => login.hosts.includes(host)))

export function writeLogins(dir: string, logins: readonly StoredLogin[]): void {
  makeProxyFolder(dir)
  // The file may be a link, or a later rule may have overruled the folder's .gitignore.
  hideFromGit(dir, [join(dir, STORED_LOGINS)])
  writeStateFile(join(dir, STORED_LOGINS), VERSION, { logins }, 0o600)
}

export const caCopyText = (certificates: readonly Certificate[]): string => CA_HEADING + toPem(certificates)

/** Undefined if there is none, or if the file in its place is the operator's own. */
export function readCaCopy(dir: string): string | undefined {
  const text = existsSync(join(dir, STORED_CA)) ? readPemFile(join(dir, STORED_CA)) : undefined
  return text?.startsWith(CA_HEADING) ? text : undefined
}

export function writeCaCopy(dir: string, text: string): void {
  makeProxyFolder(dir)
  writeDurably(join(dir, STORED_CA), text)
}

/** The files that certlet stored and that these settings no longer refer to. */
export function unusedFiles(dir: string, proxy: ProxySettings | undefined): string[] {
  const present = [existsSync(join(dir, STORED_LOGINS)) ? [STORED_LOGINS] : [], readCaCopy(dir) ? [STORED_CA] : []]
  return present.flat().filter((path) => !refersTo(dir, proxy, path))
}

export function refersTo(dir: string, proxy: ProxySettings | undefined, path: string): boolean {
  if (path === STORED_LOGINS) return isStored(dir, proxy?.credentials)
  return proxy?.caFile !== undefined && pathIn(dir, proxy.caFile) === pathIn(dir, path)
}

/** The folder gets its own .gitignore, which outranks those above it. */
export function makeProxyFolder(dir: string): void {
  makeFolder(join(dir, PROXY))
  const heading = "# certlet: the proxy's password stays out of git, and its CA goes in"
  const patterns = ['credentials.json*', '.credentials.json*', 'approval.json', '.*.tmp', '!ca.crt']
  addLines(join(dir, PROXY, '.gitignore'), heading, patterns)
}
