import { type Document, isCollection } from 'yaml'
import { parseYamlDocument } from '../../../lib/bounded-yaml.js'
import { CertletError } from '../../../lib/errors.js'
import { at, listAt, textAt } from '../../../lib/kube/json.js'
import { CA_FLAG } from '../container.js'

const VOLUME = 'certlet-kubelet-ca'
const ARGS = ['apiServer', 'extraArgs']
const VOLUMES = ['apiServer', 'extraVolumes']

/**
 * Mounts the file alone, since its folder could hide another mount or show the API server more than it needs. A joining
 * control plane lacks the file, so the kubelet must create an empty one, or the API server would not start.
 */
export function bundleVolume(path: string): object {
  return { hostPath: path, mountPath: path, name: VOLUME, pathType: 'FileOrCreate', readOnly: true }
}

/** kubeadm's ClusterConfiguration, edited so that the rest of its text stays as it is. */
export class ClusterConfiguration {
  readonly #document: Document
  /** extraArgs is a map up to v1beta3, and a list from v1beta4. */
  readonly #argsAreMap: boolean

  constructor(text: string | undefined) {
    this.#document = parseYamlDocument(text ?? '')
    const whole = this.#document.errors.length === 0 ? this.#plain : undefined
    const version = /^kubeadm\.k8s\.io\/v1beta([234])$/.exec(textAt(whole, 'apiVersion') ?? '')?.[1]
    this.#argsAreMap = version !== '4'
    const hasShape = (path: string[], list: boolean): boolean => {
      const value = at(whole, ...path)
      return value === undefined || value === null || (typeof value === 'object' && Array.isArray(value) === list)
    }
    if (version && hasShape(['apiServer'], false) && hasShape(ARGS, !this.#argsAreMap) && hasShape(VOLUMES, true))
      return
    throw new CertletError(
      'bad-kubeadm-config',
      'kube-system/kubeadm-config holds no valid ClusterConfiguration of v1beta2, v1beta3 or v1beta4',
      'Look at it with: kubectl -n kube-system get configmap kubeadm-config -o yaml',
    )
  }

  get #plain(): unknown {
    return this.#document.toJS()
  }

  /** Kubespray can be recognised only by its certificates folder. */
  get fromKubespray(): boolean {
    return textAt(this.#plain, 'certificatesDir') === '/etc/kubernetes/ssl'
  }

  get flag(): string | undefined {
    if (this.#argsAreMap) return textAt(this.#plain, ...ARGS, CA_FLAG)
    return textAt(this.#plain, ...ARGS, String(this.#indexOf(ARGS, CA_FLAG)), 'value')
  }

  setFlag(value: string | undefined): void {
    const key = this.#argsAreMap ? CA_FLAG : this.#indexOf(ARGS, CA_FLAG)
    if (value === undefined) this.#remove(ARGS, key)
    else if (this.#argsAreMap) this.#ensureCollection(ARGS, {}).setIn([...ARGS, key], value)
    else if (key === -1) this.#append(ARGS, { name: CA_FLAG, value })
    else this.#document.setIn([...ARGS, key, 'value'], value)
  }

  /** Whether a volume makes sure that this file exists. */
  creates(path: string): boolean {
    const volumes = listAt(this.#plain, ...VOLUMES)
    return volumes.some((volume) => at(volume, 'mountPath') === path && at(volume, 'pathType') === 'FileOrCreate')
  }

  /** Makes the API server see this file, even on a node that lacks it. Undefined takes certlet's volume away. */
  setMounted(path: string | undefined): void {
    if (path !== undefined && this.creates(path)) return
    this.#remove(VOLUMES, this.#indexOf(VOLUMES, VOLUME))
    if (path === undefined) return
    // A pod cannot have two mounts at one path.
    const same = listAt(this.#plain, ...VOLUMES).findIndex((volume) => at(volume, 'mountPath') === path)
    if (same === -1) this.#append(VOLUMES, bundleVolume(path))
    else this.#document.setIn([...VOLUMES, same, 'pathType'], 'FileOrCreate')
  }

  toString(): string {
    return this.#document.toString({ indentSeq: false, lineWidth: 0, flowCollectionPadding: false })
  }

  /** Of a flag that is given twice, the last one counts. */
  #indexOf(list: string[], name: string): number {
    return listAt(this.#plain, ...list).findLastIndex((item) => at(item, 'name') === name)
  }

  #append(list: string[], item: object): void {
    this.#ensureCollection(list, []).addIn(list, this.#document.createNode(item))
  }

  /** Replaces an empty collection too: kubeadm writes one as `{}`, and additions would stay on that line. */
  #ensureCollection(path: string[], empty: object): Document {
    if (path.length > 1) this.#ensureCollection(path.slice(0, -1), {})
    const node = this.#document.getIn(path)
    if (!isCollection(node) || node.items.length === 0) this.#document.setIn(path, this.#document.createNode(empty))
    return this.#document
  }

  #remove(path: string[], key: string | number): void {
    const node = this.#document.getIn(path)
    if (!isCollection(node) || key === -1 || !node.delete(key)) return
    if (node.items.length === 0) this.#document.deleteIn(path)
  }
}
