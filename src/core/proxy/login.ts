// Parses a proxy's user and password. No error quotes either.
import { isDeepStrictEqual } from 'node:util'
import { InputError } from '../../lib/errors.js'
import { type Credentials, parseProxy } from '../../lib/net/proxy.js'

const MAX_USER_BYTES = 256
const MAX_PASSWORD_BYTES = 4096

export interface SourcedLogin extends Credentials {
  /** The origins of the proxies for which the source gives this login. */
  proxies?: string[]
}

function badCredentials(cause: string, hint: string): InputError {
  return new InputError('bad-credentials', cause, hint)
}

function checkPart(text: string, what: string, maxBytes: number): string {
  if (text === '') throw badCredentials(`${what} is empty`, 'Give both a user and a password.')
  if (Buffer.byteLength(text) > maxBytes)
    throw badCredentials(`${what} is longer than ${maxBytes} bytes`, 'Check what was given.')
  if (text.includes('\uFFFD')) throw badCredentials(`${what} is not UTF-8`, 'Save it, or send it, as UTF-8.')
  if (/\p{Cc}/u.test(text))
    throw badCredentials(`${what} holds a line break or a control character`, 'Give it on one line, with no tab.')
  return text
}

export function checkUser(user: string, from: string): string {
  if (!user.includes(':')) return checkPart(user, `the user from ${from}`, MAX_USER_BYTES)
  throw badCredentials(
    `the user from ${from} holds ":"`,
    'Give the user alone: a proxy takes what follows ":" for the password.',
  )
}

export function checkLogin({ user, password }: Credentials, from: string): Credentials {
  return { user: checkUser(user, from), password: checkPart(password, `the password from ${from}`, MAX_PASSWORD_BYTES) }
}

/** Drops the empty lines that editors and `echo` leave. Spaces on the line itself count. */
export function withoutBlankLines(text: string): string {
  const lines = text.split(/\r?\n|\r/)
  const filled = lines.filter((line) => line.trim() !== '')
  return filled.length > 0 ? filled.join('\n') : (lines[0] ?? '')
}

/** Reads user:password. Nothing in it is decoded or unquoted. */
export function parseLogin(text: string, from: string): Credentials {
  const line = withoutBlankLines(text)
  const colon = line.indexOf(':')
  if (colon < 0 || line.includes('\n') || /^\s*(https?:\/\/|[{"'])/i.test(line))
    throw badCredentials(
      `${from} does not hold user:password`,
      'Give the two on one line, with no quotes and nothing else.',
    )
  return checkLogin({ user: line.slice(0, colon).trim(), password: line.slice(colon + 1) }, from)
}

/** Reads user:password, or proxy URLs that hold them, one a line. */
export function parseSourcedLogin(text: string, from: string): SourcedLogin {
  if (!/^\s*https?:\/\//i.test(text)) return parseLogin(text, from)
  const proxies = withoutBlankLines(text)
    .split('\n')
    .map((line) => parseProxy(line, from))
  const login = proxies[0]?.credentials
  if (!login || proxies.some(({ credentials }) => !isDeepStrictEqual(credentials, login)))
    throw badCredentials(
      `${from} does not hold one user and password`,
      'Write each URL as http://USER:PASSWORD@HOST:PORT.',
    )
  return { ...checkLogin(login, from), proxies: proxies.map(({ url }) => url.origin) }
}
