import type { Certificate } from '../../lib/x509/certificate.js'
import type { Context } from '../context/context.js'
import { usesSigner } from '../folder/managers.js'
import type { NodeSpec } from '../folder/model.js'

/** The CAs that may have signed this node's certificate. After `trust apply --with-cluster-ca`, a signer's has one more. */
export function trustedFor({ cas }: Context, spec: Pick<NodeSpec, 'managedBy'>): readonly Certificate[] {
  return usesSigner(spec) ? [...cas.bundle, ...cas.clusterCas] : cas.bundle
}
