// The files that give a node's units a proxy: their paths and their contents.
import { randomUUID } from 'node:crypto'
import { posix } from 'node:path'
import type { ProxySettings } from '../../../core/folder/model.js'
import { sha256Hex } from '../../../lib/digest.js'
import { CertletError } from '../../../lib/errors.js'
import { type Credentials, proxyText } from '../../../lib/net/proxy.js'
import { quoted } from '../../../lib/text.js'

/** In the order in which they are restarted. */
export const UNITS = ['containerd', 'crio', 'docker', 'kubelet']
export const FORMAT = 1
export const ENV_FILE = '/etc/certlet/proxy.env'
export const CA_FOLDER = '/etc/certlet/proxy-ca'
export const CA_FILE = `${CA_FOLDER}/proxy-ca.crt`
/** Drop-ins are read in the order of their names, and the last EnvironmentFile wins. */
export const DROP_IN_NAME = 'zz-certlet-proxy.conf'
export const dropInOf = (unit: string): string => `/etc/systemd/system/${unit}.service.d/${DROP_IN_NAME}`
export const PATHS = [CA_FILE, ENV_FILE, ...UNITS.map(dropInOf)]
/** The last line of a file whose folder certlet created, and so removes again. */
export const FOLDER_MARKER = '# certlet made this folder.'

/** The CA's backup lies outside its folder, because Go trusts every file in there. */
export const backupOf = (path: string): string =>
  `${posix.dirname(path === CA_FILE ? CA_FOLDER : path)}/.${posix.basename(path)}.certlet-old`

/** The parameters that every proxy script gets. */
export const LAYOUT = {
  env_file: ENV_FILE,
  paths: PATHS.join(' '),
  units: UNITS.join(' '),
  folder_marker: FOLDER_MARKER,
}

// SSL_CERT_DIR replaces Go's two default folders, so they are listed too. Go reads the system's bundle file either way.
export const CERT_DIRS = `${CA_FOLDER}:/etc/ssl/certs:/etc/pki/tls/certs`
// Linux starts no program that has a variable of more than 128 KiB.
const MAX_VALUE_LENGTH = 120 * 1024

/** The proxy that one node should have. Where it is optional, undefined means that certlet's files should be gone. */
export interface DesiredProxy extends Pick<ProxySettings, 'httpsProxy' | 'httpProxy' | 'noProxy'> {
  credentials?: Credentials | undefined
  /** As PEM. */
  ca?: string | undefined
}

/** A proxy variable's value. It is a secret if there are credentials. */
export const proxyUrl = (origin: string | undefined, credentials: Credentials | undefined): string =>
  origin ? proxyText({ url: new URL(origin), credentials }) : ''

/** Shows which CA a process started with. */
export const caDigestOf = ({ ca }: DesiredProxy): string => (ca ? sha256Hex(ca.trim()) : '')

/** The content of one of PATHS. */
export function fileText(path: string, desired: DesiredProxy): string {
  // This heading differs at every write, so a change of password can be detected without reading the password.
  if (path === ENV_FILE) return `${heading(`, change ${randomUUID().slice(0, 8)}`)}${assignments(desired)}`
  if (path === CA_FILE) return `${heading()}${desired.ca?.trim()}\n`
  // With the dash, a missing file does not keep the unit from starting.
  return `${heading()}[Service]\nEnvironmentFile=-${ENV_FILE}\n`
}

const heading = (suffix = ''): string =>
  `# Written by certlet (proxy format ${FORMAT}${suffix}). "certlet proxy apply" overwrites it.\n`

function assignments(desired: DesiredProxy): string {
  const caDigest = caDigestOf(desired)
  // Empty variables are written too, so that no other file supplies them.
  const proxies = Object.entries({
    HTTPS_PROXY: proxyUrl(desired.httpsProxy, desired.credentials),
    HTTP_PROXY: proxyUrl(desired.httpProxy, desired.credentials),
    NO_PROXY: desired.noProxy.join(','),
  })
  return [
    ...proxies.flatMap(([name, value]) => [assign(name, value), assign(name.toLowerCase(), value)]),
    assign('CERTLET_PROXY', String(FORMAT)),
    ...(caDigest ? [assign('CERTLET_PROXY_CA', caDigest), assign('SSL_CERT_DIR', CERT_DIRS)] : []),
  ].join('')
}

// Between single quotes, systemd and a shell read every character alike except the backslash.
function assign(name: string, value: string): string {
  const [unsafe] = /[^!-~]|['\\]/.exec(value) ?? []
  if (unsafe === undefined && value.length <= MAX_VALUE_LENGTH) return `${name}='${value}'\n`
  const cause = unsafe === undefined ? `be longer than ${MAX_VALUE_LENGTH / 1024} KiB` : `hold ${quoted(unsafe)}`
  throw new CertletError('bad-proxy-setting', `${name} cannot ${cause}`, 'Change it with certlet proxy set.')
}
