import { isDeepStrictEqual } from 'node:util'
import { Scalar, stringify } from 'yaml'
import { CertletError, tryOr } from '../../../lib/errors.js'
import { ClusterConfiguration } from '../../../lib/kube/cluster-configuration.js'
import { at, listAt } from '../../../lib/kube/json.js'
import type { ConfigMap } from '../../../lib/kube/object.js'
import { normalizeSan } from '../../../lib/x509/names.js'
import type { SanChange } from './change.js'

const CERT_SANS = ['apiServer', 'certSANs']

/** kubeadm-config with the change in `apiServer.certSANs`, from which a joining control plane takes its names. */
export function withCertSans(map: ConfigMap, change: SanChange): ConfigMap {
  return new SanConfiguration(map).change(change) ?? map
}

class SanConfiguration extends ClusterConfiguration {
  /** Undefined if there is nothing to change. */
  change({ add, remove }: SanChange): ConfigMap | undefined {
    this.requireShape(CERT_SANS, 'list')
    const before = this.plain
    const entries = listAt(before, ...CERT_SANS)
    const names = entries.map((entry) => normalizeSan(String(entry)) ?? '')
    const removed = names.flatMap((name, index) => (remove.includes(name) ? [index] : []))
    const added = add.filter((name) => !names.includes(name))
    if (removed.length + added.length === 0) return undefined
    const edited = tryOr(undefined, () => {
      for (const name of added) this.append(CERT_SANS, scalarOf(name))
      for (const index of removed.toReversed()) this.remove(CERT_SANS, index)
      return this.toConfigMap()
    })
    const wanted = withList(before, [...entries.filter((_, index) => !removed.includes(index)), ...added])
    const after = edited && new ClusterConfiguration(edited).plain
    if (after && isDeepStrictEqual(withList(after, listAt(after, ...CERT_SANS)), wanted)) return edited
    throw new CertletError(
      'bad-kubeadm-config',
      'apiServer.certSANs in kube-system/kubeadm-config cannot be changed alone: it shares YAML anchors with other settings',
      'Write the list out with: kubectl -n kube-system edit configmap kubeadm-config',
    )
  }
}

/** The configuration as it would be with this list. */
function withList(configuration: unknown, certSANs: unknown[]): object {
  return Object.assign({}, configuration, {
    apiServer: Object.assign({}, at(configuration, 'apiServer'), { certSANs }),
  })
}

/** kubeadm reads YAML 1.1, where an unquoted "on" or "no" is a boolean. */
function scalarOf(name: string): Scalar {
  const scalar = new Scalar(name)
  if (stringify(name, { version: '1.1' }) !== `${name}\n`) scalar.type = Scalar.QUOTE_DOUBLE
  return scalar
}
