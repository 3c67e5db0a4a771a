import { type Document, isCollection } from 'yaml'
import { parseYamlDocument } from '../bounded-yaml.js'
import { CertletError } from '../errors.js'
import { at, textAt } from './json.js'
import { type ConfigMap, configMapPath, KUBE_SYSTEM, managerOf } from './object.js'

export const KUBEADM_CONFIG = configMapPath(KUBE_SYSTEM, 'kubeadm-config')
export const CLUSTER_CONFIGURATION = 'ClusterConfiguration'
/** Writes YAML as kubeadm does, so that an edit changes no other line. */
export const KUBEADM_STYLE = { indentSeq: false, lineWidth: 0, flowCollectionPadding: false }

function badKubeadmConfig(): CertletError {
  return new CertletError(
    'bad-kubeadm-config',
    'kube-system/kubeadm-config holds no valid ClusterConfiguration of v1beta2, v1beta3 or v1beta4',
    'Look at it with: kubectl -n kube-system get configmap kubeadm-config -o yaml',
  )
}

/** kubeadm's ClusterConfiguration, edited so that the rest of its text stays as it is. */
export class ClusterConfiguration {
  protected readonly document: Document
  protected readonly version: string

  constructor(private readonly map: ConfigMap) {
    this.document = parseYamlDocument(map.data?.[CLUSTER_CONFIGURATION] ?? '', { merge: true })
    const apiVersion = this.document.errors.length === 0 ? textAt(this.plain, 'apiVersion') : undefined
    const version = /^kubeadm\.k8s\.io\/(v1beta[234])$/.exec(apiVersion ?? '')?.[1]
    if (!version) throw badKubeadmConfig()
    this.version = version
    this.requireShape(['apiServer'], 'map')
  }

  get plain(): unknown {
    return this.document.toJS()
  }

  /** Kubespray can be recognised only by its certificates folder. */
  get fromKubespray(): boolean {
    return textAt(this.plain, 'certificatesDir') === '/etc/kubernetes/ssl'
  }

  /** The tool that would revert an edit. */
  get manager(): string | undefined {
    return this.fromKubespray ? 'Kubespray' : managerOf(this.map)
  }

  toConfigMap(): ConfigMap {
    const text = this.document.toString(KUBEADM_STYLE)
    return { ...this.map, data: { ...this.map.data, [CLUSTER_CONFIGURATION]: text } }
  }

  /** The value may also be absent. */
  protected requireShape(path: string[], shape: 'list' | 'map'): void {
    const value = at(this.plain, ...path)
    if (value === undefined || value === null) return
    if (typeof value !== 'object' || Array.isArray(value) !== (shape === 'list')) throw badKubeadmConfig()
  }

  protected append(list: string[], item: object): void {
    this.ensureCollection(list, []).addIn(list, this.document.createNode(item))
  }

  /** Replaces an empty collection too: kubeadm writes one as `{}`, and additions would stay on that line. */
  protected ensureCollection(path: string[], empty: object): Document {
    if (path.length > 1) this.ensureCollection(path.slice(0, -1), {})
    const node = this.document.getIn(path)
    if (!isCollection(node) || node.items.length === 0) this.document.setIn(path, this.document.createNode(empty))
    return this.document
  }

  protected remove(path: string[], key: string | number): void {
    const node = this.document.getIn(path)
    if (!isCollection(node) || key === -1 || !node.delete(key)) return
    if (node.items.length === 0) this.document.deleteIn(path)
  }
}
