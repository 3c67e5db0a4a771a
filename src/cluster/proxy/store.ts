// The proxy's files in the cluster folder. Whoever writes holds the folder's lock.
import { mkdirSync } from 'node:fs'
import { join } from 'node:path'
import * as z from 'zod/mini'
import type { Credentials } from '../../net/proxy.js'
import { writeDurably, writeFailure } from '../durable.js'
import { pathIn } from '../folder.js'
import type { CredentialsSource, ProxySettings } from '../model.js'
import { addLines } from '../scaffold.js'
import { readStateFile } from '../state-file.js'

export const PROXY = 'proxy'
export const STORED_CA = `${PROXY}/ca.crt`
export const STORED_LOGINS = `${PROXY}/credentials.json`
const VERSION = 1

/** Credentials are good only for the hosts that they were given for. */
export interface StoredLogin extends Credentials {
  hosts: string[]
}

const schema = z.object({
  version: z.literal(VERSION),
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
  writeDurably(join(dir, STORED_LOGINS), `${JSON.stringify({ version: VERSION, logins }, null, 2)}\n`, 0o600)
}

/** Its own .gitignore outranks whatever those above it say. */
export function makeProxyFolder(dir: string): void {
  try {
    mkdirSync(join(dir, PROXY), { recursive: true })
    const heading = "# certlet: the proxy's password stays out of git, and its CA goes in"
    addLines(join(dir, PROXY, '.gitignore'), heading, ['credentials.json*', '.credentials.json*', '.*.tmp', '!ca.crt'])
  } catch (error) {
    throw writeFailure(join(dir, PROXY), error)
  }
}
