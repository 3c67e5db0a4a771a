// Turns what files.sh reports of a CA into a CaFile.
import { pathOf, readClusterCas, readKubeconfig } from '../../../core/node/kubeconfig.js'
import type { Reply } from '../../../core/node/reply.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import type { CaFile, NodePki } from '../model.js'
import type { CaLocation } from './layout.js'
import { isKeyOf, isMissing, whyUnreadable } from './reported.js'

export type Cas = Pick<NodePki, 'cas' | 'unreadableCas'>

export function readCas(reply: Reply, locations: readonly CaLocation[], usedNames: readonly string[]): Cas {
  const found: Cas = { cas: [], unreadableCas: [] }
  for (const location of locations) {
    const { name, path } = location
    const file = reply.about(`certificate ${path}`)
    const [first, ...rest] = file.certificates('certificates')
    if (first) found.cas.push(withKey(reply, location, first, rest))
    else if (location.isRequired || usedNames.includes(name) || !isMissing(file))
      found.unreadableCas.push({ name, path, problem: whyUnreadable(file) })
  }
  return found
}

function withKey(reply: Reply, location: CaLocation, first: Certificate, rest: readonly Certificate[]): CaFile {
  const others = location.otherPaths.flatMap((path) => reply.certificates(`certificate ${path} certificates`))
  const certificates = new Map([first, ...rest, ...others].map((one) => [one.fingerprint, one]))
  const keys = location.keyPaths
    .filter((path) => !isMissing(reply.about(`key ${path}`)))
    .map((path) => {
      const signer = [...certificates.values()].find((one) => isKeyOf(one, reply.about(`key ${path}`)) !== false)
      return { path, signer }
    })
  const key = keys.find(({ signer }) => signer) ?? keys.find(({ path }) => path === location.keyPaths[0])
  const signer = key?.signer ?? first
  certificates.delete(signer.fingerprint)
  return {
    name: location.name,
    path: location.path,
    certificates: [signer, ...certificates.values()],
    key: key && { path: key.path, matches: key.signer !== undefined },
  }
}

/** The CA by which a kubelet verifies its API server. */
export function readKubeletCa(kubeconfig: Reply): Cas {
  const { cluster, about } = readKubeconfig(kubeconfig)
  const named = about(cluster?.['certificate-authority'])
  const place = { name: 'ca' as const, path: named.text('path') ?? kubeconfig.text('path') ?? '' }
  const [first, ...rest] = readClusterCas(kubeconfig)
  if (first) return { cas: [{ ...place, certificates: [first, ...rest], key: undefined }], unreadableCas: [] }
  if (!cluster) return { cas: [], unreadableCas: [] }
  const problem = named.has('path') ? whyUnreadable(named) : `${pathOf(kubeconfig)} holds no CA certificate`
  return { cas: [], unreadableCas: [{ ...place, problem }] }
}
