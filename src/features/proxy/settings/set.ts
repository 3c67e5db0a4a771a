import { ClusterFolder } from '../../../core/folder/folder.js'
import { withFolderLock } from '../../../core/folder/lock/folder-lock.js'
import type { ProxySettings } from '../../../core/folder/model.js'
import { checkLogin } from '../../../core/proxy/login.js'
import { parseNoProxy } from '../../../core/proxy/no-proxy.js'
import { hostsOf, loginFor, readLogins, STORED_CA, STORED_LOGINS } from '../../../core/proxy/store.js'
import { isNone, parseSshProxy } from '../../../core/proxy/values.js'
import { InputError } from '../../../lib/errors.js'
import { copyOfCa } from './ca.js'
import { askLogin, type CredentialsRequest, givenSource, onlyWay, straySpaces } from './credentials.js'
import { decide, type Given, merged } from './merge.js'
import { record, type SettingsChange } from './save.js'
import { givenUrl } from './urls.js'

/** As typed. What is left out stays as it is, and "none" clears. */
export interface ProxyRequest extends CredentialsRequest {
  httpsProxy?: string | undefined
  httpProxy?: string | undefined
  noProxy?: string[] | undefined
  caFile?: string | undefined
  sshProxy?: string | undefined
  dryRun?: boolean | undefined
}

const STORED = { file: STORED_LOGINS }

/** Records a proxy in the folder. No node is touched. */
export async function setProxy(dir: string, request: ProxyRequest): Promise<SettingsChange> {
  const folder = ClusterFolder.open(dir)
  const notices: string[] = []
  const given = await gather(folder, request, notices)
  const work = async (): Promise<SettingsChange> => {
    const current = folder.reread()
    const wanted = decide(current, given, notices)
    return { ...(await record(current, wanted, Boolean(request.dryRun))), notices: [...new Set(notices)] }
  }
  return request.dryRun ? work() : withFolderLock(folder.dir, work)
}

/** All that may wait for a person, a pipe or a cluster, and so comes before the lock. */
async function gather(folder: ClusterFolder, request: ProxyRequest, notices: string[]): Promise<Given> {
  const { caFile, sshProxy, noProxy } = request
  const https = givenUrl(request.httpsProxy, '--https-proxy', notices)
  const http = givenUrl(request.httpProxy, '--http-proxy', notices)
  const typed = onlyWay(
    request,
    [https, http].flatMap((each) => each?.credentials ?? []),
  )
  const given: Given = {
    https,
    http,
    noProxy: noProxy && givenNoProxy(noProxy),
    ca:
      caFile === undefined
        ? undefined
        : isNone(caFile)
          ? {}
          : { file: STORED_CA, copy: copyOfCa(folder.dir, caFile, notices) },
    ssh: sshProxy === undefined ? undefined : isNone(sshProxy) ? {} : { proxy: parseSshProxy(sshProxy, '--ssh-proxy') },
    credentials: request.noCredentials ? {} : undefined,
    keepCredentials: Boolean(request.keepCredentials),
  }
  const source = await givenSource(folder.dir, request, notices)
  if (source) return { ...given, credentials: { source } }
  if (!typed && request.username === undefined && !request.passwordStdin) return given

  // Nobody should type a password for a command that is going to be refused.
  const proxy = merged(folder.settings.proxy, { ...given, credentials: { source: STORED } })
  if (typed) refuseOtherHost(proxy, given)
  const user = request.username?.trim() ?? typed?.user ?? storedUser(folder.dir, proxy, given)
  const login = typed?.password ? checkLogin(typed, 'the URL') : await askLogin(user, request)
  notices.push(...straySpaces(login))
  return { ...given, credentials: { source: STORED, login } }
}

function givenNoProxy(lists: string[]): string[] {
  const entries = parseNoProxy(lists, '--no-proxy')
  if (entries.length > 0 && !entries.includes('none')) return entries
  if (entries.length === 1) return []
  throw new InputError(
    'bad-value',
    '--no-proxy needs entries, or "none" alone',
    'Give the whole list, as a.com,10.0.0.0/8.',
  )
}

function refuseOtherHost(proxy: ProxySettings | undefined, { https, http }: Given): void {
  if (hostsOf(proxy ?? {}).length < 2 || (https?.credentials && http?.credentials)) return
  const cause = 'the credentials in one URL would also be sent to the other proxy, which is another host'
  throw new InputError('proxy-host-changed', cause, 'If they are good for both, give them with --username.')
}

/** A new password alone is for the hosts that the old one was for, or for those that are typed with it. */
function storedUser(dir: string, proxy: ProxySettings | undefined, { https, http }: Given): string {
  const typed = hostsOf({ httpsProxy: https?.url, httpProxy: http?.url })
  const others = hostsOf(proxy ?? {}).filter((host) => !typed.includes(host))
  const login = loginFor(readLogins(dir), others)
  if (login) return login.user
  const cause = `this folder holds no user for that password${others.length > 0 ? ` at ${others.join(' and ')}` : ''}`
  throw new InputError('usage', cause, 'Add --username USER.')
}
