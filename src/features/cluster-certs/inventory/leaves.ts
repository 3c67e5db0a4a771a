// Turns what files.sh reports of a pair or a kubeconfig into a Leaf.
import { pathOf, readKubeconfig } from '../../../core/node/kubeconfig.js'
import type { Reply } from '../../../core/node/reply.js'
import type { Leaf } from '../model.js'
import type { LeafRole, PairLocation } from './layout.js'
import { dateIn, isKeyOf, whyUnreadable } from './reported.js'

export function readPair(reply: Reply, { name, ca, usedBy, path, keyPath }: PairLocation): Leaf {
  const file = reply.about(`certificate ${path}`)
  const chain = file.certificates('certificates')
  const [served] = reply.certificates(`served ${name}`)
  return {
    name,
    ca,
    usedBy,
    path,
    storage: { kind: 'files', certificatePath: path, keyPath },
    chain,
    problem: chain.length > 0 ? undefined : whyUnreadable(file),
    keyMatches: isKeyOf(chain[0], reply.about(`key ${keyPath}`)),
    server: undefined,
    served,
    isStale: served !== undefined && served.fingerprint !== chain[0]?.fingerprint,
    rotatesItself: false,
    modifiedAt: dateIn(file, 'modified'),
  }
}

/** What a kubeconfig's current user logs in with. Undefined for a token or a plugin, where no certificate can expire. */
export function readLogin(file: Reply, { name, ca, usedBy }: LeafRole): Leaf | undefined {
  const { syntax, user, cluster, about } = readKubeconfig(file)
  const { certificate, key } = credentialsIn(file)
  const hasCertificate = Boolean(user?.['client-certificate-data'] || user?.['client-certificate'])
  if (user && !hasCertificate && ['client-key', 'client-key-data'].every((field) => !user[field])) return undefined
  const path = file.text('path') ?? ''
  const [certificatePath, keyPath] = [certificate.text('path'), key.text('path')]
  const chain = certificate.certificates('certificates')

  const whyEmpty = (): string => {
    if (!file.has('masked')) return whyUnreadable(file)
    if (certificatePath) return whyUnreadable(certificate)
    const lack = user ? 'has no certificate in client-certificate-data' : 'has no user for its current context'
    return `${pathOf(file)} ${syntax ?? lack}`
  }
  return {
    name,
    ca,
    usedBy,
    path,
    storage:
      certificatePath && keyPath ? { kind: 'files', certificatePath, keyPath } : { kind: 'embedded', kubeconfig: path },
    chain,
    problem: chain.length > 0 ? undefined : whyEmpty(),
    keyMatches: user?.['client-key-data'] || keyPath ? isKeyOf(chain[0], key) : false,
    server: about(cluster?.server).text('url'),
    served: undefined,
    isStale: false,
    rotatesItself: false,
    modifiedAt: dateIn(certificatePath ? certificate : file, 'modified'),
  }
}

/** What the node reported on the current user's certificate and key. */
export function credentialsIn(file: Reply): { certificate: Reply; key: Reply } {
  const { user, about } = readKubeconfig(file)
  const field = (name: string): Reply => about(user?.[`${name}-data`] || user?.[name])
  return { certificate: field('client-certificate'), key: field('client-key') }
}
