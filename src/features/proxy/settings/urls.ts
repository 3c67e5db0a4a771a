import { isDeepStrictEqual } from 'node:util'
import type { ProxySettings } from '../../../core/folder/model.js'
import { isNone, parseHttpProxy } from '../../../core/proxy/values.js'
import { InputError } from '../../../lib/errors.js'
import type { Credentials } from '../../../lib/net/proxy.js'

/** Empty for "none". */
export interface UrlFlag {
  url?: string
  credentials?: Credentials | undefined
}

export function parseUrlFlag(text: string | undefined, flag: string, notices: string[]): UrlFlag | undefined {
  if (text === undefined) return undefined
  if (isNone(text)) return {}
  if (text.trim() === '') throw new InputError('bad-value', `${flag} is empty`, 'Give a URL, or "none" to clear it.')
  const { url, credentials } = parseHttpProxy(text, flag)
  const at = text.lastIndexOf('@')
  if (credentials?.password)
    notices.push(
      "The password was split off the URL, but may be in your shell's history. --username asks for it instead.",
    )
  const login = text.slice(0, Math.max(at, 0))
  if (credentials && /%[\da-f]{2}/i.test(login)) {
    const reading =
      login.includes(credentials.user) && login.endsWith(credentials.password) ? 'taken as typed' : 'decoded'
    notices.push(`Each %XX in the URL's credentials was ${reading}. If that is wrong, give them with --username.`)
  }
  if (!/:\d+(\/|\s*$)/.test(text.slice(at + 1)))
    notices.push(`${url.origin} has no port, so ${url.protocol === 'https:' ? 443 : 80} is used.`)
  if (/^(localhost|127\.[\d.]+|\[::1\])$/.test(url.hostname))
    notices.push(`On a node, ${url.hostname} is that node itself.`)
  return { url: url.origin, credentials }
}

/** The credentials that were typed into the URLs. Both URLs must have the same, if both have any. */
export function credentialsInUrls(https: UrlFlag | undefined, http: UrlFlag | undefined): Credentials | undefined {
  const [first, second] = [https?.credentials, http?.credentials]
  if (!first || !second || isDeepStrictEqual(first, second)) return first ?? second
  const hint = 'certlet keeps one user and password for both proxies.'
  throw new InputError('usage', 'the two URLs hold different credentials', hint)
}

/** When only one of the two URLs is given, says what happens to the other scheme's traffic. */
export function otherSchemeNotices(
  before: ProxySettings | undefined,
  after: ProxySettings,
  given: 'https' | 'http',
): string[] {
  const [own, other] =
    given === 'https' ? (['httpsProxy', 'httpProxy'] as const) : (['httpProxy', 'httpsProxy'] as const)
  const [name, flag] = given === 'https' ? ['Plain HTTP', '--http-proxy'] : ['HTTPS', '--https-proxy']
  if (!before && given === 'http')
    return ['Images are pulled over HTTPS, so that uses this proxy too. To send it direct: --https-proxy none']
  if (before?.[own] === after[own]) return []
  if (!after[other]) return [`${name} goes direct. To send it through a proxy too, add ${flag}.`]
  return after[other] === before?.[own]
    ? [`${name} still goes through ${after[other]}. To change that, add ${flag}.`]
    : []
}
