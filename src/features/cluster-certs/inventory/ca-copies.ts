// Turns what a node reports of its CA files and kubeconfigs into its copies of the CAs.
import { pathOf, readKubeconfig } from '../../../core/node/kubeconfig.js'
import { KubeletSettings } from '../../../core/node/kubelet-settings.js'
import type { Reply } from '../../../core/node/reply.js'
import { groupBy } from '../../../lib/collections.js'
import { printable } from '../../../lib/text.js'
import { toPem } from '../../../lib/x509/certificate.js'
import type { CaCopy, CaKeyFile, CaName, CaUse, ComponentName } from '../model.js'
import type { CaFileLayout } from './ca-layout.js'
import type { Layout } from './layout.js'
import { isMissing, whyUnreadable } from './reported.js'

/** One mention of a copy. Several may lead to one file. */
export interface Mention extends CaCopy {
  realPath: string
}

const realPathOf = (reply: Reply, path: string): string => reply.text(`real-path ${path}`) || path

/** From the reply of inspect_kubelet_login. */
export function kubeletMentions(reply: Reply): Mention[] {
  const use = (flag: string): CaUse[] => [{ component: 'kubelet', flag }]
  return [
    ...inKubeconfig(reply, reply.about('kubelet-login'), use('kubeconfig')),
    ...inClientCaFile(reply, use('client-ca-file')),
    ...inFile(reply, reply.about('joined-ca'), 'ca', []),
    // A kubelet reads this one only when it has no valid login.
    ...inKubeconfig(reply, reply.about(reply.has('bootstrap path') ? 'bootstrap' : 'usual-bootstrap'), []),
  ]
}

/** From the reply of inspect_files. */
export function controlPlaneMentions(reply: Reply, { kubeconfigs }: Layout, { copies }: CaFileLayout): Mention[] {
  const use = (component: ComponentName | undefined): CaUse[] => (component ? [{ component, flag: 'kubeconfig' }] : [])
  return [
    ...copies.flatMap(({ name, path, readBy }) => inFile(reply, reply.about(`certificate ${path}`), name, readBy)),
    ...kubeconfigs.flatMap(({ path, usedBy }) => inKubeconfig(reply, reply.about(`kubeconfig ${path}`), use(usedBy))),
  ]
}

/** A file is one copy, whatever its names. A kubeconfig has one for each set of certificates that it embeds. */
export function copiesOf(mentions: readonly Mention[]): CaCopy[] {
  const places = groupBy(mentions, (one) => one.realPath + (one.storage === 'embedded' ? toPem(one.certificates) : ''))
  return [...places.values()].flatMap(([first, ...rest]) => {
    if (!first) return []
    const { realPath, ...copy } = first
    const aliases = new Set(rest.map(({ path }) => path).filter((path) => path !== copy.path))
    return { ...copy, aliases: [...aliases], readBy: [first, ...rest].flatMap(({ readBy }) => readBy) }
  })
}

export function readCaKeys(reply: Reply, { keyPaths }: CaFileLayout): CaKeyFile[] {
  return [...groupBy(keyPaths, (path) => realPathOf(reply, path)).values()].flatMap(([path = '']) => {
    const publicKey = reply.publicKey(`key ${path} public-key`)
    return publicKey ? [{ path, publicKey }] : []
  })
}

function inFile(reply: Reply, file: Reply, name: CaName, readBy: CaUse[]): Mention[] {
  const path = file.text('path')
  // The file for --kubelet-certificate-authority is empty until certlet delivers its bundle.
  const mayBeAbsent = readBy.every(({ flag }) => flag === 'kubelet-certificate-authority')
  if (!path || (mayBeAbsent && (isMissing(file) || file.text('fault') === 'empty'))) return []
  const certificates = file.certificates('certificates')
  const problem = certificates.length > 0 ? undefined : whyUnreadable(file)
  return [{ name, path, realPath: realPathOf(reply, path), storage: 'file', certificates, problem, readBy }]
}

function inClientCaFile(reply: Reply, readBy: CaUse[]): Mention[] {
  const path = new KubeletSettings(reply).text('client-ca-file', 'authentication.x509.clientCAFile')
  if (!path) return []
  const file = reply.about(`clientCAFile ${path}`)
  if (file.has('path')) return inFile(reply, file, 'ca', readBy)
  const problem = `the kubelet's clientCAFile, ${printable(path)}, cannot be read from the host`
  return [{ name: 'ca', path, realPath: `unread ${path}`, storage: 'file', certificates: [], problem, readBy }]
}

/** Every cluster counts, since two may be one cluster at two addresses. Only the current one is read by a process. */
function inKubeconfig(reply: Reply, file: Reply, readBy: CaUse[]): Mention[] {
  const path = file.text('path') ?? ''
  const { cluster: current, clusters, about } = readKubeconfig(file)
  const embeddedIn = (cluster: typeof current) =>
    about(cluster?.['certificate-authority-data']).certificates('certificates')
  const currentFirst = clusters.toSorted((one, other) => Number(other === current) - Number(one === current))
  return currentFirst.flatMap((cluster): Mention[] => {
    const readers = cluster === current ? readBy : []
    if (!cluster['certificate-authority-data'])
      return inFile(reply, about(cluster['certificate-authority']), 'ca', readers)
    const certificates = embeddedIn(cluster)
    const mention = { name: 'ca', path, realPath: realPathOf(reply, path), storage: 'embedded' } as const
    const problem =
      certificates.length > 0 ? undefined : `${pathOf(file)} has no certificate in certificate-authority-data`
    const equal = clusters.filter((other) => toPem(embeddedIn(other)) === toPem(certificates))
    return [{ ...mention, certificates, problem, readBy: readers, clusters: equal.length }]
  })
}
