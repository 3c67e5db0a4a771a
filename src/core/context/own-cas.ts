import { isSameCa } from '../../lib/x509/ca-identity.js'
import type { Certificate, Chain } from '../../lib/x509/certificate.js'
import { isAborting } from '../ca-rotation/stages.js'
import { type Checkout, isAheadOf, progressAfter } from '../folder/ca-progress.js'
import { type CaHistory, type KnownCa, knownCas, readCaHistory } from '../folder/ca-rotation.js'
import { readBundle } from '../folder/ca-store.js'
import type { ClusterFolder } from '../folder/folder.js'
import { readTrustRecord } from '../folder/trust-record.js'
import { includesCa, type OwnCas } from '../node/ca-files.js'

export interface FolderCas extends OwnCas {
  /** For a command that changes the folder's CAs as it goes. */
  reload(): void
  /** For a dry run in a folder that has no CA yet: takes this as its CA, in memory only. */
  assume(ca: Certificate): void
}

/** The folder's CAs. They are read at first use, and their history only when a node's CA files are checked. */
export function ownCas(folder: ClusterFolder): FolderCas {
  let cas: Chain | undefined
  let clusterCas: readonly Certificate[] | undefined
  let past: CaHistory | undefined
  let issuers: Set<string> | undefined
  const bundle = (): Chain => {
    cas ??= readBundle(folder.dir)
    return cas
  }
  const history = (): CaHistory => {
    past ??= readCaHistory(folder.dir)
    return past
  }
  const checkout = (): Checkout => ({ bundle: bundle(), rotation: history().rotation })
  const recorded = ({ fingerprint }: Certificate): KnownCa | undefined =>
    knownCas(history()).find(({ certificate }) => certificate.fingerprint === fingerprint)
  const everUsed = (ca: Certificate): boolean => {
    if (includesCa(bundle(), ca) || recorded(ca)) return true
    issuers ??= folder.ledger.issuers()
    return issuers.has(ca.fingerprint)
  }
  // The same name and key, renewed by its issuer.
  const everHad = (ca: Certificate): boolean => bundle().some((own) => isSameCa(own, ca)) || everUsed(ca)
  const isLaterRenewal = (ca: Certificate): boolean => {
    const same = bundle().filter((own) => isSameCa(own, ca))
    return same.length > 0 && same.every((own) => ca.notBefore > own.notBefore) && !everUsed(ca)
  }
  return {
    reload() {
      cas = readBundle(folder.dir)
      clusterCas = past = issuers = undefined
    },
    assume(ca) {
      cas = [ca]
    },
    get bundle() {
      return bundle()
    },
    get clusterCas() {
      clusterCas ??= readTrustRecord(folder.dir)?.clusterCas ?? []
      return clusterCas
    },
    get compromised() {
      const { rotation } = history()
      return rotation?.path === 'compromised' && !isAborting(rotation)
    },
    everHad,
    isBehind(onNode) {
      if (isAheadOf(onNode.history, checkout()) || onNode.bundle.some(isLaterRenewal)) return true
      // An agent records no stage, but its bundle shows whether the rotation has finished.
      const { rotation } = history()
      if (!rotation || isAborting(rotation)) return false
      const [from, to] = [rotation.from.certificate, rotation.to.certificate]
      return includesCa(bundle(), from) && includesCa(onNode.bundle, to) && !includesCa(onNode.bundle, from)
    },
    historyAfter(onNode) {
      const leaving = onNode.bundle.filter((ca) => !includesCa(bundle(), ca) && everHad(ca))
      return progressAfter(onNode.history, checkout(), leaving)
    },
    keyStatusOf: (ca) => recorded(ca)?.key,
  }
}
