// `kubeadm join` gives a kubelet the configuration in this ConfigMap. With serverTLSBootstrap, it asks the signer.
import { isMap } from 'yaml'
import * as z from 'zod/mini'
import { parseYamlDocument } from '../../../lib/bounded-yaml.js'
import { CertletError } from '../../../lib/errors.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import { KUBEADM_STYLE } from '../../../lib/kube/cluster-configuration.js'
import { type ConfigMap, configMapPath, KUBE_SYSTEM, managerOf, newConfigMap } from '../../../lib/kube/object.js'
import { type ClusterPlan, joinPlans, nothing, planEdit } from '../../../lib/kube/plan.js'
import { readStored } from '../../../lib/kube/stored.js'

type Api = { client: KubeClient }

/** The second is kubeadm 1.24's, with UnversionedKubeletConfigMap off. */
const NAMES = ['kubelet-config', 'kubelet-config-1.24']
const KEY = 'kubelet'
const FIELD = 'serverTLSBootstrap'
const CONSEQUENCE = 'a node that joins will have no logs or exec'

// The earlier value has a ConfigMap of its own, because `kubeadm upgrade` drops the annotations of kubelet-config.
const RECORD = 'certlet-kubelet-config'
const RECORD_PATH = configMapPath(KUBE_SYSTEM, RECORD)
const RECORD_TITLE = `the ConfigMap ${KUBE_SYSTEM}/${RECORD}`
const RECORD_KEY = 'before.json'
const VERSION = 1

/** Turns serverTLSBootstrap on for nodes that join, or puts back what was there before. */
export function planKubeletConfig({ client }: Api, on: boolean): Promise<ClusterPlan> {
  return on ? planTurnOn(client) : planPutBack(client)
}

/** Undefined if the cluster has no such ConfigMap. */
export async function newNodesAskSigner(client: KubeClient): Promise<boolean | undefined> {
  const map = await findKubeletConfig(client)
  return map && isOn(map)
}

/** Whether serverTLSBootstrap is on for nodes that join, and certlet did not turn it on. */
export async function hasOwnServerTlsBootstrap({ client }: Api): Promise<boolean> {
  return (await newNodesAskSigner(client)) === true && !(await client.find(RECORD_PATH))
}

async function planTurnOn(client: KubeClient): Promise<ClusterPlan> {
  const map = await findKubeletConfig(client)
  const byHand = `Give its kubelet ${FIELD}: true, or ${CONSEQUENCE}.`
  if (!map) return nothing(`there is no ConfigMap ${KUBE_SYSTEM}/${NAMES[0]} for a new node to read. ${byHand}`)
  const configuration = parse(map)
  if (configuration.get('tlsCertFile'))
    return nothing(`${titleOf(map)} sets tlsCertFile, so a new kubelet will not ask the signer. Remove that field.`)
  if (isOn(map)) return nothing()
  const manager = managerOf(map)
  if (manager) return nothing(`${titleOf(map)} is managed by ${manager}. Set ${FIELD}: true there, or ${CONSEQUENCE}.`)
  const before = configuration.has(FIELD) ? false : undefined
  return joinPlans([
    await planEdit<ConfigMap>(client, {
      title: `keep the kubelets' earlier setting in ${RECORD_TITLE}`,
      path: RECORD_PATH,
      current: await client.find<ConfigMap>(RECORD_PATH),
      edit: (record) => record ?? newRecord(before),
    }),
    await planValue(client, map, true, 'make nodes that join ask the signer for their certificates'),
  ])
}

async function planPutBack(client: KubeClient): Promise<ClusterPlan> {
  const record = await client.find<ConfigMap>(RECORD_PATH)
  if (!record) return nothing()
  const shape = z.object({ [FIELD]: z.optional(z.literal(false)) })
  const remedy = `Take ${FIELD} out of the ConfigMap ${NAMES[0]} by hand, and delete ${RECORD_TITLE}.`
  const before = readStored(record.data?.[RECORD_KEY] ?? '', shape, RECORD_TITLE, remedy, VERSION)[FIELD]
  const map = await findKubeletConfig(client)
  const title = 'make nodes that join sign their own certificates again'
  const removal = { title: `delete ${RECORD_TITLE}`, path: RECORD_PATH, current: record, edit: () => undefined }
  return joinPlans([
    map && isOn(map) ? await planValue(client, map, before, title) : nothing(),
    await planEdit<ConfigMap>(client, removal),
  ])
}

/** Undefined removes the field. */
function planValue(client: KubeClient, current: ConfigMap, value: boolean | undefined, title: string) {
  const edit = (map: ConfigMap | undefined): ConfigMap | undefined => {
    if (!map) return map
    const configuration = parse(map)
    if (value === undefined) configuration.delete(FIELD)
    else configuration.set(FIELD, value)
    return { ...map, data: { ...map.data, [KEY]: configuration.toString(KUBEADM_STYLE) } }
  }
  return planEdit(client, { title, path: configMapPath(KUBE_SYSTEM, current.metadata.name ?? ''), current, edit })
}

function newRecord(before: false | undefined): ConfigMap {
  const record = newConfigMap(KUBE_SYSTEM, RECORD)
  record.metadata.labels = { 'app.kubernetes.io/name': 'certlet' }
  return { ...record, data: { [RECORD_KEY]: JSON.stringify({ version: VERSION, [FIELD]: before }) } }
}

async function findKubeletConfig(client: KubeClient): Promise<ConfigMap | undefined> {
  for (const name of NAMES) {
    const map = await client.find<ConfigMap>(configMapPath(KUBE_SYSTEM, name))
    if (map) return map
  }
  return undefined
}

const titleOf = ({ metadata }: ConfigMap): string => `the ConfigMap ${KUBE_SYSTEM}/${metadata.name}`

const isOn = (map: ConfigMap): boolean => parse(map).get(FIELD) === true

function parse(map: ConfigMap) {
  // Kubernetes reads YAML 1.1, in which "yes" is true.
  const document = parseYamlDocument(map.data?.[KEY] ?? '', { version: '1.1' })
  if (document.errors.length === 0 && isMap(document.contents) && document.get('kind') === 'KubeletConfiguration')
    return document
  throw new CertletError(
    'bad-kubelet-config',
    `${titleOf(map)} holds no valid KubeletConfiguration`,
    `Correct it, as kubeadm join needs it too: kubectl -n ${KUBE_SYSTEM} edit configmap ${map.metadata.name}`,
  )
}
