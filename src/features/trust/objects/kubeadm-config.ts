// `kubeadm upgrade` regenerates the API server's manifest, and keeps only the flags of its ClusterConfiguration.

import { type Document, isCollection } from 'yaml'
import * as z from 'zod/mini'
import { parseYamlDocument } from '../../../lib/bounded-yaml.js'
import { asCertletError, CertletError } from '../../../lib/errors.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import { at, listAt, textAt } from '../../../lib/kube/json.js'
import { type ConfigMap, configMapPath, KUBE_SYSTEM, managerOf } from '../../../lib/kube/object.js'
import { type ClusterPlan, joinPlans, nothing, planEdit } from '../../../lib/kube/plan.js'
import { printable } from '../../../lib/text.js'
import { CA_FLAG } from '../container.js'
import { VOLUME } from '../metrics-server/tls-settings.js'
import { asYaml, bundleVolume, kubeadmSettings, kubespraySettings } from '../snippets.js'
import { readBefore, writeBefore } from './before-annotation.js'

const PATH = configMapPath(KUBE_SYSTEM, 'kubeadm-config')
const KEY = 'ClusterConfiguration'
const ARGS = ['apiServer', 'extraArgs']
const VOLUMES = ['apiServer', 'extraVolumes']
const Before = z.object({ flag: z.optional(z.string()), set: z.string() })

function readFlag(map: ConfigMap) {
  const configuration = new ClusterConfiguration(map)
  const { flag, fromKubespray } = configuration
  // Nothing creates the flag's file on a joining control plane. Kubespray cannot, and joins without this ConfigMap.
  const lacksVolume = !!flag && !fromKubespray && !configuration.creates(flag)
  return { value: flag, manager: fromKubespray ? 'Kubespray' : managerOf(map), lacksVolume }
}

/** What the API server's --kubelet-certificate-authority will be after an upgrade. Undefined without kubeadm-config. */
export async function kubeadmFlag(client: KubeClient) {
  const map = await client.find<ConfigMap>(PATH)
  return map && readFlag(map)
}

export async function planKubeadm(client: KubeClient, flagPath: string): Promise<ClusterPlan> {
  const current = await client.find<ConfigMap>(PATH)
  const flag = `--${CA_FLAG}=${printable(flagPath)}`
  const missing = `there is no ConfigMap ${KUBE_SYSTEM}/kubeadm-config`
  if (!current) return nothing(`${missing}. Give ${flag} to whatever writes the API server's manifest.`)
  let found: ReturnType<typeof readFlag>
  try {
    found = readFlag(current)
  } catch (error) {
    return nothing(`${asCertletError(error).message}. Add ${flag} to it by hand, or an upgrade will drop the flag.`)
  }
  const hasFlag = found.value === flagPath
  if (hasFlag && !found.lacksVolume) return nothing()
  if (found.manager) {
    const settings = found.manager === 'Kubespray' ? kubespraySettings(flagPath) : kubeadmSettings(flagPath, 'v1beta4')
    const consequence = hasFlag ? "a new control plane's API server will not start" : 'an upgrade will drop the flag'
    const cause = `kubeadm's ClusterConfiguration is managed by ${found.manager}, so ${consequence}`
    return nothing(`${cause} unless you give it:\n${asYaml(settings).trimEnd()}`)
  }
  const edit = (map: ConfigMap | undefined): ConfigMap | undefined => {
    if (!map) return map
    const configuration = new ClusterConfiguration(map)
    const before = readBefore(map, Before) ?? { flag: configuration.flag }
    writeBefore(map, { flag: before.flag, set: flagPath })
    configuration.setFlag(flagPath)
    configuration.setMounted(flagPath)
    return configuration.toConfigMap()
  }
  return planEdit(client, { title: "record the flag in kubeadm's ClusterConfiguration", path: PATH, current, edit })
}

export async function planKubeadmUndo(client: KubeClient): Promise<ClusterPlan> {
  const current = await client.find<ConfigMap>(PATH)
  const found = current && readBefore(current, Before)
  const cause = `kubeadm's ClusterConfiguration has a --${CA_FLAG} that certlet did not put there`
  const foreign = nothing(`${cause}. Take it out at its source, or the next upgrade brings it back.`)
  if (current && !found) return /\/kubelet-ca[^/\s]*\.crt/.test(current.data?.[KEY] ?? '') ? foreign : nothing()
  const edit = (map: ConfigMap | undefined): ConfigMap | undefined => {
    const before = map && readBefore(map, Before)
    if (!map || !before) return map
    const configuration = new ClusterConfiguration(map)
    writeBefore(map, undefined)
    // Keep a value that someone else has set since.
    if (configuration.flag === before.set) configuration.setFlag(before.flag)
    configuration.setMounted(undefined)
    return configuration.toConfigMap()
  }
  const title = "take the flag out of kubeadm's ClusterConfiguration"
  const plan = await planEdit(client, { title, path: PATH, current, edit })
  return found && found.flag === found.set ? joinPlans([plan, foreign]) : plan
}

/** kubeadm's ClusterConfiguration, edited so that the rest of its text stays as it is. */
class ClusterConfiguration {
  readonly #document: Document
  /** extraArgs is a map up to v1beta3, and a list from v1beta4. */
  readonly #argsAreMap: boolean

  constructor(private readonly map: ConfigMap) {
    this.#document = parseYamlDocument(map.data?.[KEY] ?? '')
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
    this.#remove(VOLUMES, this.#indexOf(VOLUMES, VOLUME.name))
    if (path === undefined) return
    // A pod cannot have two mounts at one path.
    const same = listAt(this.#plain, ...VOLUMES).findIndex((volume) => at(volume, 'mountPath') === path)
    if (same === -1) this.#append(VOLUMES, bundleVolume(path))
    else this.#document.setIn([...VOLUMES, same, 'pathType'], 'FileOrCreate')
  }

  toConfigMap(): ConfigMap {
    const text = this.#document.toString({ indentSeq: false, lineWidth: 0, flowCollectionPadding: false })
    return { ...this.map, data: { ...this.map.data, [KEY]: text } }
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
