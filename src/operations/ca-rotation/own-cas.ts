import { isAborting, type KnownCa, knownCas, readCaHistory } from '../../cluster/ca-rotation.js'
import { readBundle } from '../../cluster/ca-store.js'
import type { ClusterFolder } from '../../cluster/folder.js'
import { readTrustRecord } from '../../cluster/trust-record.js'
import type { OwnCas } from '../../node/ca-files.js'
import type { Certificate } from '../../x509/certificate.js'
import { isSameCa } from '../../x509/lineage.js'

/** The folder's CAs as they are now. Its past is read only when a node shows a CA that is not in the bundle. */
export function ownCas(folder: ClusterFolder): OwnCas {
  const bundle = readBundle(folder.dir)
  let clusterCas: readonly Certificate[] | undefined
  let rotated: KnownCa[] | undefined
  let issuers: Set<string> | undefined
  const recorded = ({ fingerprint }: Certificate): KnownCa | undefined => {
    rotated ??= knownCas(readCaHistory(folder.dir))
    return rotated.find(({ certificate }) => certificate.fingerprint === fingerprint)
  }
  return {
    bundle,
    get clusterCas() {
      clusterCas ??= readTrustRecord(folder.dir)?.clusterCas ?? []
      return clusterCas
    },
    everHad(ca) {
      if (bundle.some(({ fingerprint }) => fingerprint === ca.fingerprint) || recorded(ca)) return true
      // The same name and key, renewed by its issuer.
      if (bundle.some((own) => isSameCa(own, ca))) return true
      issuers ??= folder.ledger.issuers()
      return issuers.has(ca.fingerprint)
    },
    isBehind(onNode) {
      if (bundle.length === 1) return false
      const { rotation } = readCaHistory(folder.dir)
      if (!rotation || isAborting(rotation)) return false
      const has = (list: readonly Certificate[], { certificate }: KnownCa): boolean =>
        list.some(({ fingerprint }) => fingerprint === certificate.fingerprint)
      return has(bundle, rotation.from) && has(onNode, rotation.to) && !has(onNode, rotation.from)
    },
    placeOfKey: (ca) => recorded(ca)?.key,
  }
}
