// Reads what templates/node/kubeconfig.sh reports of a kubeconfig, or of another file.
import { printable, shorten } from '../../lib/text.js'
import type { Certificate } from '../../lib/x509/certificate.js'
import { type Mapping, mapping, readYaml } from './kubelet-settings.js'
import type { Reply } from './reply.js'

const FAULTS = new Map([
  ['missing', 'is missing'],
  ['dangling', 'is a link to nothing'],
  ['empty', 'is empty'],
  ['folder', 'is a folder'],
  ['not-executable', 'is not executable'],
])

export const pathOf = (file: Reply): string => printable(shorten(file.text('path') ?? ''))

/** What is wrong with a file that the node reported on. The text begins with its path. */
export function faultOf(file: Reply): string | undefined {
  const fault = file.text('certificates') === '' ? 'holds no certificate' : FAULTS.get(file.text('fault') ?? '')
  return fault && `${pathOf(file)} ${fault}`
}

/** The CAs by which the kubelet verifies its API server. */
export function readClusterCas(file: Reply): Certificate[] {
  const { cluster, about } = readKubeconfig(file)
  const fields = ['certificate-authority-data', 'certificate-authority']
  return fields.flatMap((field) => about(cluster?.[field]).certificates('certificates'))
}

/** The entries of the current context. Their values are masked; `about` gives what the node reported on one. */
export function readKubeconfig(file: Reply) {
  const { value = {}, fault: syntax } = file.has('masked') ? readYaml(file.all('masked').join('')) : {}
  const current = value['current-context']
  const context = entry(value, 'context', current)
  const [user, cluster] = ['user', 'cluster'].map((kind) => entry(value, kind, context?.[kind]))
  // A value that spans lines is known by its first word.
  const about = (id: unknown): Reply => file.about(String(id).split(/\s/, 1)[0] ?? '')
  const clusters = entriesOf(value, 'cluster').map((one) => mapping(one?.cluster) ?? {})
  return { syntax, current, context, user, cluster, clusters, about }
}

function entriesOf(kubeconfig: Mapping, kind: string): (Mapping | undefined)[] {
  const list = kubeconfig[`${kind}s`]
  return Array.isArray(list) ? list.map(mapping) : []
}

/** The entry with this name; without a name, the only entry. */
function entry(kubeconfig: Mapping, kind: string, name: unknown): Mapping | undefined {
  const entries = entriesOf(kubeconfig, kind)
  const found = name ? entries.find((one) => one?.name === name) : entries.length === 1 ? entries[0] : undefined
  return mapping(found?.[kind])
}
