import { createHash, randomUUID } from 'node:crypto'
import { CertletError } from '../../../lib/errors.js'
import { quoted } from '../../../lib/text.js'

/** In the order of their restarts. */
export const UNITS = ['containerd', 'crio', 'docker', 'kubelet'] as const
export const FORMAT = 1
export const ENV_FILE = '/etc/certlet/proxy.env'
export const CA_FOLDER = '/etc/certlet/proxy-ca'
export const CA_FILE = `${CA_FOLDER}/proxy-ca.crt`
/** Of two EnvironmentFiles the later wins, and drop-ins are read in the order of their names. */
export const DROP_IN_NAME = 'zz-certlet-proxy.conf'
export const dropInOf = (unit: string): string => `/etc/systemd/system/${unit}.service.d/${DROP_IN_NAME}`
export const PATHS = [CA_FILE, ENV_FILE, ...UNITS.map(dropInOf)]

/** What every script is told. */
export const LAYOUT = { env_file: ENV_FILE, paths: PATHS.join(' '), units: UNITS.join(' ') }

// Go reads these folders in place of its own two, and the system's bundle file either way.
export const CERT_DIRS = `${CA_FOLDER}:/etc/ssl/certs:/etc/pki/tls/certs`
// Linux starts no program that has a variable of more than 128 KiB.
const MAX_VALUE_LENGTH = 120 * 1024

/** What a unit is given. The URLs may hold credentials. */
export interface Setting {
  httpsProxy: string
  httpProxy: string
  noProxy: string
  /** Stands for the CA, so that a process shows which one it started with. */
  caDigest: string
}

export const digestOf = (text: string): string => createHash('sha256').update(text).digest('hex')

const heading = (note = ''): string =>
  `# Written by certlet (proxy format ${FORMAT}${note}). "certlet proxy apply" overwrites it.`

/** With the dash, a missing file does not keep the unit from starting. */
export const dropInText = (): string => `${heading()}\n[Service]\nEnvironmentFile=-${ENV_FILE}`

export const caText = (pem: string): string => `${heading()}\n${pem.trim()}`

/** The heading differs at every write, which tells two passwords apart without a word about either. */
export function envText({ httpsProxy, httpProxy, noProxy, caDigest }: Setting): string {
  // Empty ones too, so that none is left to another file.
  const proxies = Object.entries({ HTTPS_PROXY: httpsProxy, HTTP_PROXY: httpProxy, NO_PROXY: noProxy })
  const variables = [
    ...proxies.flatMap(([name, value]) => [assign(name, value), assign(name.toLowerCase(), value)]),
    assign('CERTLET_PROXY', String(FORMAT)),
    ...(caDigest ? [assign('CERTLET_PROXY_CA', caDigest), assign('SSL_CERT_DIR', CERT_DIRS)] : []),
  ]
  return [heading(`, change ${randomUUID().slice(0, 8)}`), ...variables].join('\n')
}

// Between single quotes, systemd and a shell agree on all but the backslash.
function assign(name: string, value: string): string {
  const [odd] = /[^!-~]|['\\]/.exec(value) ?? []
  if (odd === undefined && value.length <= MAX_VALUE_LENGTH) return `${name}='${value}'`
  const cause = odd === undefined ? `be longer than ${MAX_VALUE_LENGTH / 1024} KiB` : `hold ${quoted(odd)}`
  throw new CertletError('bad-proxy-setting', `${name} cannot ${cause}`, 'Change it with certlet proxy set.')
}

/** A file without its comments. */
export const meaningOf = (text: string): string => text.replace(/^#.*\n?/gm, '').trim()
