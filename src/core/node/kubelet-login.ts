// The kubelet's kubeconfig, as templates/node/kubeconfig.sh reports it.
import { day, printable, shorten } from '../../lib/text.js'
import { type Certificate, matchesKey } from '../../lib/x509/certificate.js'
import { type Mapping, mapping, readYaml } from './kubelet-settings.js'
import type { Reply } from './reply.js'

const FAULTS = new Map([
  ['missing', 'is missing'],
  ['dangling', 'is a link to nothing'],
  ['empty', 'is empty'],
  ['folder', 'is a folder'],
  ['not-executable', 'is not executable'],
])

export interface KubeletLogin {
  path: string
  /** Why the kubelet could not load it. */
  fault: string | undefined
  /** A message that names the expired certificate. */
  expired: string | undefined
  /** A message, if the key does not match the certificate. */
  mismatch: string | undefined
  /** It logs in by a token or a plugin. */
  lacksCertificate: boolean
  /** The file that it names, if that is kubelet.crt or kubelet.key. */
  servingFile: string | undefined
}

const pathOf = (file: Reply): string => printable(shorten(file.text('path') ?? ''))

/** What is wrong with a file that the node reported on. The text begins with its path. */
export function faultOf(file: Reply): string | undefined {
  const fault = file.text('certificates') === '' ? 'holds no certificate' : FAULTS.get(file.text('fault') ?? '')
  return fault && `${pathOf(file)} ${fault}`
}

/** The kubelet gives up on a chain of which any part has expired. */
export function expiryOf(file: Reply, at: number): Date | undefined {
  return file.certificates('certificates').find(({ notAfter }) => notAfter.getTime() <= at)?.notAfter
}

/** The CAs by which the kubelet verifies its API server. */
export function readClusterCas(file: Reply): Certificate[] {
  const { cluster, about } = readKubeconfig(file)
  const fields = ['certificate-authority-data', 'certificate-authority']
  return fields.flatMap((field) => about(cluster?.[field]).certificates('certificates'))
}

/** The entries of the current context. Their values are masked; `about` gives what the node reported on one. */
function readKubeconfig(file: Reply) {
  const { value = {}, fault: syntax } = file.has('masked') ? readYaml(file.all('masked').join('')) : {}
  const current = value['current-context']
  const context = entry(value, 'context', current)
  const [user, cluster] = ['user', 'cluster'].map((kind) => entry(value, kind, context?.[kind]))
  // A value that spans lines is known by its first word.
  const about = (id: unknown): Reply => file.about(String(id).split(/\s/, 1)[0] ?? '')
  return { syntax, current, context, user, cluster, about }
}

export function readLogin(file: Reply, at: number): KubeletLogin {
  const path = pathOf(file)
  const { syntax, current, context, user, cluster, about } = readKubeconfig(file)
  const embedded = about(user?.['client-certificate-data'])
  const [named, key] = [about(user?.['client-certificate']), about(user?.['client-key'])]
  const [broken] = [named, key, about(cluster?.['certificate-authority'])].flatMap((one) => faultOf(one) ?? [])
  const lacksData = (owner: Mapping | undefined, field: string): string | undefined =>
    about(owner?.[field]).text('certificates') === '' ? `has no certificate in ${field}` : undefined
  const fault =
    syntax ??
    (current && !context ? 'lacks its current context' : undefined) ??
    (context && !cluster?.server ? 'names no server' : undefined) ??
    lacksData(user, 'client-certificate-data') ??
    lacksData(cluster, 'certificate-authority-data') ??
    (broken && `names a file that cannot be used: ${broken}`)
  const end = expiryOf(embedded, at) ?? expiryOf(named, at)
  const which = named.has('path') ? `names a client certificate, ${pathOf(named)},` : 'embeds a client certificate'
  const [leaf] = (named.has('path') ? named : embedded).certificates('certificates')
  const publicKey = (key.has('path') ? key : about(user?.['client-key-data'])).publicKey('public-key')
  const mismatch = leaf && publicKey !== undefined && !(publicKey && matchesKey(leaf, publicKey))
  const serving = [named, key].find((one) => one.has('serving-pair'))
  return {
    path,
    fault: faultOf(file) ?? (fault && `${path} ${fault}`),
    expired: end && `${path} ${which} that expired on ${day(end)}`,
    mismatch: mismatch ? `${path} has a client key that is not its certificate's` : undefined,
    lacksCertificate: user !== undefined && !user['client-certificate'] && !user['client-certificate-data'],
    servingFile: serving && pathOf(serving),
  }
}

/** The entry with this name; without a name, the only entry. */
function entry(kubeconfig: Mapping, kind: string, name: unknown): Mapping | undefined {
  const list = kubeconfig[`${kind}s`]
  const entries = Array.isArray(list) ? list.map(mapping) : []
  const found = name ? entries.find((one) => one?.name === name) : entries.length === 1 ? entries[0] : undefined
  return mapping(found?.[kind])
}
