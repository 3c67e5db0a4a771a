// The parts of metrics-server's Deployment that decide whom it trusts. Pure.
import * as z from 'zod/mini'
import { annotate, type KubeObject, type Metadata } from '../../../lib/kube/object.js'
import { BUNDLE_CONFIGMAP, BUNDLE_KEY } from '../objects/bundle-configmap.js'
import { CA_FLAG } from '../objects/cluster-configuration.js'

const Named = z.looseObject({ name: z.string() })
type Named = z.infer<typeof Named>

export interface Container {
  name: string
  image?: string
  command?: string[]
  args?: string[]
  volumeMounts?: Named[]
}

export interface Deployment extends KubeObject {
  spec: {
    replicas?: number
    paused?: boolean
    template: { metadata: Metadata; spec: { containers: Container[]; volumes?: Named[] } }
  }
  status?: { observedGeneration?: number; replicas?: number; updatedReplicas?: number; availableReplicas?: number }
}

const LISTS = ['command', 'args'] as const
export const TlsSettings = z.object({
  words: z.array(z.object({ list: z.enum(LISTS), index: z.number(), word: z.string() })),
  volume: z.optional(Named),
  mount: z.optional(Named),
  digest: z.optional(z.string()),
})
export type TlsSettings = z.infer<typeof TlsSettings>

/** metrics-server reads its CA file once. This annotation of its pods restarts it for a new bundle. */
export const BUNDLE_ANNOTATION = 'certlet/bundle'
const NAME = 'certlet-kubelet-ca'
const FOLDER = '/etc/certlet'
export const BUNDLE_FILE = `${FOLDER}/${BUNDLE_KEY}`
export const CA_ARG = `--${CA_FLAG}=${BUNDLE_FILE}`
export const VOLUME = { name: NAME, configMap: { name: BUNDLE_CONFIGMAP } }
export const MOUNT = { name: NAME, mountPath: FOLDER, readOnly: true }
export const INSECURE_FLAG = 'kubelet-insecure-tls'

/** By its image or command first: an addon-resizer beside it is often called metrics-server-nanny. */
export function metricsContainer({ spec }: Deployment): Container | undefined {
  const { containers } = spec.template.spec
  const runsIt = ({ image = '', command = [] }: Container): boolean =>
    [image, command[0] ?? ''].some((text) => /(?:^|[/-])metrics-server(?:-\w+)?(?:[:@][^/]*)?$/.test(text))
  return containers.find(runsIt) ?? containers.find(({ name }) => name === 'metrics-server')
}

/** Kubernetes' flag parser takes underscores for dashes. */
export const flagName = (word: string): string | undefined => /^--([\w-]+)(?:=|$)/.exec(word)?.[1]?.replaceAll('_', '-')

function tlsArguments(container: Container): TlsSettings['words'] {
  const all = LISTS.flatMap((list) => (container[list] ?? []).map((word, index) => ({ list, index, word })))
  return all.filter(({ word }, position) => {
    const previous = all[position - 1]?.word ?? ''
    const owner = previous.includes('=') ? undefined : flagName(previous)
    if (owner === CA_FLAG || (owner === INSECURE_FLAG && /^(?:true|false)$/.test(word))) return true
    return flagName(word) === CA_FLAG || flagName(word) === INSECURE_FLAG
  })
}

export function readTlsSettings({ spec: { template } }: Deployment, container: Container): TlsSettings {
  return {
    words: tlsArguments(container),
    volume: template.spec.volumes?.find(({ name }) => name === NAME),
    mount: container.volumeMounts?.find(({ name }) => name === NAME),
    digest: template.metadata.annotations?.[BUNDLE_ANNOTATION],
  }
}

/** The CA flag takes the place of the first flag that goes. A volume that is there has the API server's defaults. */
export function verifyingSettings(now: TlsSettings, container: Container, digest: string): TlsSettings {
  const place = now.words[0] ?? { list: 'args', index: container.args?.length ?? 0 }
  return { words: [{ ...place, word: CA_ARG }], volume: now.volume ?? VOLUME, mount: now.mount ?? MOUNT, digest }
}

/** Leaves all else as it is, so that going back does not also undo an upgrade made since. */
export function writeTlsSettings(
  { spec: { template } }: Deployment,
  container: Container,
  settings: TlsSettings,
): void {
  const old = tlsArguments(container)
  for (const list of LISTS) {
    const words = container[list] ?? []
    for (const each of old.toReversed()) if (each.list === list) words.splice(each.index, 1)
    for (const each of settings.words) if (each.list === list) words.splice(each.index, 0, each.word)
    setList(container, list, words)
  }
  setList(template.spec, 'volumes', replaced(template.spec.volumes, settings.volume))
  setList(container, 'volumeMounts', replaced(container.volumeMounts, settings.mount))
  annotate(template.metadata, BUNDLE_ANNOTATION, settings.digest)
}

function replaced(list: Named[] = [], item: Named | undefined): Named[] {
  const index = list.findIndex(({ name }) => name === NAME)
  return list.toSpliced(index < 0 ? list.length : index, 1, ...(item ? [item] : []))
}

function setList<K extends string, T>(holder: { [key in NoInfer<K>]?: T[] }, key: K, list: T[]): void {
  if (list.length > 0) holder[key] = list
  else delete holder[key]
}
