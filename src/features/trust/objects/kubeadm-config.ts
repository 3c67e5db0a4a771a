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

const configurationOf = (map: ConfigMap): ClusterConfiguration => new ClusterConfiguration(map.data?.[KEY])

function readFlag(map: ConfigMap) {
  const configuration = configurationOf(map)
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
    const configuration = configurationOf(map)
    const before = readBefore(map, Before) ?? { flag: configuration.flag }
    writeBefore(map, { flag: before.flag, set: flagPath })
    configuration.setFlag(flagPath)
    configuration.setMounted(flagPath)
    return withConfiguration(map, configuration)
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
    if (configuration.flag === before.set) configuration.setFlag(before.flag)
    configuration.setMounted(undefined)
    return withConfiguration(map, configuration)
  }
  const title = "take the flag out of kubeadm's ClusterConfiguration"
  const plan = await planEdit(client, { title, path: PATH, current, edit })
  return found && found.flag === found.set ? joinPlans([plan, foreign]) : plan
}

function withConfiguration(map: ConfigMap, configuration: ClusterConfiguration): ConfigMap {
  return { ...map, data: { ...map.data, [KEY]: configuration.toString() } }
}
