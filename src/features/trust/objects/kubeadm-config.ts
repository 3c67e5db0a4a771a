// `kubeadm upgrade` regenerates the API server's manifest, and keeps only the flags of its ClusterConfiguration.

import * as z from 'zod/mini'
import { asCertletError } from '../../../lib/errors.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import { CLUSTER_CONFIGURATION, ClusterConfiguration, KUBEADM_CONFIG } from '../../../lib/kube/cluster-configuration.js'
import { at, listAt, textAt } from '../../../lib/kube/json.js'
import { type ConfigMap, KUBE_SYSTEM } from '../../../lib/kube/object.js'
import { type ClusterPlan, joinPlans, nothing, planEdit } from '../../../lib/kube/plan.js'
import { printable } from '../../../lib/text.js'
import { CA_FLAG } from '../ca-flag.js'
import { VOLUME } from '../metrics-server/tls-settings.js'
import { asYaml, bundleVolume, kubeadmSettings, kubespraySettings } from '../snippets.js'
import { readBefore, writeBefore } from './before-annotation.js'

const ARGS = ['apiServer', 'extraArgs']
const VOLUMES = ['apiServer', 'extraVolumes']
const Before = z.object({ flag: z.optional(z.string()), set: z.string() })

export const FOREIGN_FLAG = `kubeadm's ClusterConfiguration has a --${CA_FLAG} that certlet did not put there`

function readFlag(map: ConfigMap) {
  const configuration = new FlagConfiguration(map)
  const { flag, fromKubespray, manager } = configuration
  // Nothing creates the flag's file on a joining control plane. Kubespray cannot, and joins without this ConfigMap.
  const lacksVolume = !!flag && !fromKubespray && !configuration.creates(flag)
  return { value: flag, manager, lacksVolume }
}

/** What the API server's --kubelet-certificate-authority will be after an upgrade. Undefined without kubeadm-config. */
export async function kubeadmFlag(client: KubeClient) {
  const map = await client.find<ConfigMap>(KUBEADM_CONFIG)
  return map && readFlag(map)
}

export async function planKubeadm(client: KubeClient, flagPath: string): Promise<ClusterPlan> {
  const current = await client.find<ConfigMap>(KUBEADM_CONFIG)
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
    const configuration = new FlagConfiguration(map)
    const before = readBefore(map, Before) ?? { flag: configuration.flag }
    writeBefore(map, { flag: before.flag, set: flagPath })
    configuration.setFlag(flagPath)
    configuration.setMounted(flagPath)
    return configuration.toConfigMap()
  }
  return planEdit(client, {
    title: "record the flag in kubeadm's ClusterConfiguration",
    path: KUBEADM_CONFIG,
    current,
    edit,
  })
}

export async function planKubeadmUndo(client: KubeClient): Promise<ClusterPlan> {
  const current = await client.find<ConfigMap>(KUBEADM_CONFIG)
  const found = current && readBefore(current, Before)
  const foreign = nothing(`${FOREIGN_FLAG}. Take it out at its source, or the next upgrade brings it back.`)
  if (current && !found)
    return /\/kubelet-ca[^/\s]*\.crt/.test(current.data?.[CLUSTER_CONFIGURATION] ?? '') ? foreign : nothing()
  const edit = (map: ConfigMap | undefined): ConfigMap | undefined => {
    const before = map && readBefore(map, Before)
    if (!map || !before) return map
    const configuration = new FlagConfiguration(map)
    writeBefore(map, undefined)
    // Keep a value that someone else has set since.
    if (configuration.flag === before.set) configuration.setFlag(before.flag)
    configuration.setMounted(undefined)
    return configuration.toConfigMap()
  }
  const title = "take the flag out of kubeadm's ClusterConfiguration"
  const plan = await planEdit(client, { title, path: KUBEADM_CONFIG, current, edit })
  return found && found.flag === found.set ? joinPlans([plan, foreign]) : plan
}

/** The flag and its volume, in kubeadm's ClusterConfiguration. */
class FlagConfiguration extends ClusterConfiguration {
  /** extraArgs is a map up to v1beta3, and a list from v1beta4. */
  readonly #argsAreMap = this.version !== 'v1beta4'

  constructor(map: ConfigMap) {
    super(map)
    this.requireShape(ARGS, this.#argsAreMap ? 'map' : 'list')
    this.requireShape(VOLUMES, 'list')
  }

  get flag(): string | undefined {
    if (this.#argsAreMap) return textAt(this.plain, ...ARGS, CA_FLAG)
    return textAt(this.plain, ...ARGS, String(this.#indexOf(ARGS, CA_FLAG)), 'value')
  }

  setFlag(value: string | undefined): void {
    const key = this.#argsAreMap ? CA_FLAG : this.#indexOf(ARGS, CA_FLAG)
    if (value === undefined) this.remove(ARGS, key)
    else if (this.#argsAreMap) this.ensureCollection(ARGS, {}).setIn([...ARGS, key], value)
    else if (key === -1) this.append(ARGS, { name: CA_FLAG, value })
    else this.document.setIn([...ARGS, key, 'value'], value)
  }

  /** Whether a volume makes sure that this file exists. */
  creates(path: string): boolean {
    const volumes = listAt(this.plain, ...VOLUMES)
    return volumes.some((volume) => at(volume, 'mountPath') === path && at(volume, 'pathType') === 'FileOrCreate')
  }

  /** Makes the API server see this file, even on a node that lacks it. Undefined takes certlet's volume away. */
  setMounted(path: string | undefined): void {
    if (path !== undefined && this.creates(path)) return
    this.remove(VOLUMES, this.#indexOf(VOLUMES, VOLUME.name))
    if (path === undefined) return
    // A pod cannot have two mounts at one path.
    const same = listAt(this.plain, ...VOLUMES).findIndex((volume) => at(volume, 'mountPath') === path)
    if (same === -1) this.append(VOLUMES, bundleVolume(path))
    else this.document.setIn([...VOLUMES, same, 'pathType'], 'FileOrCreate')
  }

  /** Of a flag that is given twice, the last one counts. */
  #indexOf(list: string[], name: string): number {
    return listAt(this.plain, ...list).findLastIndex((item) => at(item, 'name') === name)
  }
}
