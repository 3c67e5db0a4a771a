import { type KnownCa, knownCas, readCaHistory } from '../../cluster/ca-rotation.js'
import { readBundle } from '../../cluster/ca-store.js'
import type { ClusterFolder } from '../../cluster/folder.js'
import type { OwnCas } from '../../node/ca-files.js'
import type { Certificate } from '../../x509/certificate.js'

/** The folder's CAs as they are now. Its past is read only when a node shows a CA that is not in the bundle. */
export function ownCas(folder: ClusterFolder): OwnCas {
  const bundle = readBundle(folder.dir)
  let rotated: KnownCa[] | undefined
  let issuers: Set<string> | undefined
  const recorded = ({ fingerprint }: Certificate): KnownCa | undefined => {
    rotated ??= knownCas(readCaHistory(folder.dir))
    return rotated.find(({ certificate }) => certificate.fingerprint === fingerprint)
  }
  return {
    bundle,
    everHad(ca) {
      if (bundle.some(({ fingerprint }) => fingerprint === ca.fingerprint) || recorded(ca)) return true
      issuers ??= folder.ledger.issuers()
      return issuers.has(ca.fingerprint)
    },
    placeOfKey: (ca) => recorded(ca)?.key,
  }
}
