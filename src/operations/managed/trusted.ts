import { asksSigner } from '../../cluster/managers.js'
import type { NodeSpec } from '../../cluster/model.js'
import type { Certificate } from '../../x509/certificate.js'
import type { Run } from '../run.js'

/** The CAs that may have signed this node's certificate. After `trust apply --with-cluster-ca`, a signer's has one more. */
export function trustedFor({ cas }: Run, spec: Pick<NodeSpec, 'managedBy'>): readonly Certificate[] {
  return asksSigner(spec) ? [...cas.bundle, ...cas.clusterCas] : cas.bundle
}
