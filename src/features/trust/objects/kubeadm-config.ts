// `kubeadm upgrade` writes the API server's manifest anew, and keeps only the flags of its ClusterConfiguration.
import * as z from 'zod/mini'
import { asCertletError } from '../../../lib/errors.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import { type ConfigMap, configMapPath, KUBE_SYSTEM, managerOf } from '../../../lib/kube/object.js'
import { type ClusterPlan, joinPlans, nothing, planEdit } from '../../../lib/kube/plan.js'
import { printable } from '../../../lib/text.js'
import { CA_FLAG } from '../container.js'
import { asYaml, kubeadmSettings, kubespraySettings } from '../snippets.js'
import { readBefore, writeBefore } from './before-annotation.js'
import { ClusterConfiguration } from './cluster-configuration.js'

const PATH = configMapPath(KUBE_SYSTEM, 'kubeadm-config')
const KEY = 'ClusterConfiguration'
const Before = z.object({ flag: z.optional(z.string()), set: z.string() })

/** With `lacksVolume`, nothing creates the flag's file on a control plane that joins. */
export type KubeadmFlag =
  { present: false } | { present: true; value: string | undefined; manager: string | undefined; lacksVolume: boolean }

const configurationOf = (map: ConfigMap): ClusterConfiguration => new ClusterConfiguration(map.data?.[KEY])

function readFlag(map: ConfigMap | undefined): KubeadmFlag {
  if (!map) return { present: false }
  const configuration = configurationOf(map)
  const { flag, fromKubespray } = configuration
  // Kubespray cannot give a volume a type, and does not use this ConfigMap to join control planes.
  const lacksVolume = !!flag && !fromKubespray && !configuration.creates(flag)
  return { present: true, value: flag, manager: fromKubespray ? 'Kubespray' : managerOf(map), lacksVolume }
}

/** What the API server's --kubelet-certificate-authority will be after an upgrade. */
export async function kubeadmFlag(client: KubeClient): Promise<KubeadmFlag> {
  return readFlag(await client.find<ConfigMap>(PATH))
}

export async function planKubeadm(client: KubeClient, flagPath: string): Promise<ClusterPlan> {
  const current = await client.find<ConfigMap>(PATH)
  const flag = `--${CA_FLAG}=${printable(flagPath)}`
  let found: KubeadmFlag
  try {
    found = readFlag(current)
  } catch (error) {
    return nothing(`${asCertletError(error).message}. Add ${flag} to it by hand, or an upgrade will drop the flag.`)
  }
  if (!found.present)
    return nothing(
      `there is no ConfigMap ${KUBE_SYSTEM}/kubeadm-config. Give ${flag} to whatever writes the API server's manifest.`,
    )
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
    const configuration = configurationOf(map)
    const before = readBefore(map, Before) ?? { flag: configuration.flag }
    writeBefore(map, { flag: before.flag, set: flagPath })
    return rewritten(map, configuration, flagPath, flagPath)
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
    const configuration = configurationOf(map)
    writeBefore(map, undefined)
    // Keep a value that someone else has set since.
    const flag = configuration.flag === before.set ? before.flag : configuration.flag
    return rewritten(map, configuration, flag, undefined)
  }
  const title = "take the flag out of kubeadm's ClusterConfiguration"
  const plan = await planEdit(client, { title, path: PATH, current, edit })
  return found && found.flag === found.set ? joinPlans([plan, foreign]) : plan
}

function rewritten(
  map: ConfigMap,
  configuration: ClusterConfiguration,
  flag: string | undefined,
  mounted: string | undefined,
): ConfigMap {
  configuration.setFlag(flag)
  configuration.setMounted(mounted)
  return { ...map, data: { ...map.data, [KEY]: configuration.toString() } }
}
