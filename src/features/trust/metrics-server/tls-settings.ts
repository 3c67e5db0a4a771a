// The parts of metrics-server's Deployment that decide which CAs it trusts.
import * as z from 'zod/mini'
import { flagName } from '../../../lib/kube/container.js'
import type { Rollout } from '../../../lib/kube/deployment.js'
import { textAt } from '../../../lib/kube/json.js'
import { annotate, type Metadata } from '../../../lib/kube/object.js'
import { CA_FLAG } from '../ca-flag.js'
import { BUNDLE_CONFIGMAP, BUNDLE_KEY } from '../objects/bundle-configmap.js'

const Named = z.looseObject({ name: z.string() })
type Named = z.infer<typeof Named>

export interface Container {
  name: string
  image?: string
  command?: string[]
  args?: string[]
  volumeMounts?: Named[]
}

export interface Deployment extends Rollout {
  spec: {
    replicas?: number
    paused?: boolean
    template: { metadata: Metadata; spec: { containers: Container[]; volumes?: Named[] } }
  }
}

const LISTS = ['command', 'args'] as const
/** Stored in an annotation. `words` are the TLS flags and their values, each with its place in `command` or `args`. */
export const TlsSettings = z.object({
  words: z.array(z.object({ list: z.enum(LISTS), index: z.number(), word: z.string() })),
  volume: z.optional(Named),
  mount: z.optional(Named),
  digest: z.optional(z.string()),
})
export type TlsSettings = z.infer<typeof TlsSettings>

/** metrics-server reads its CA file once. This annotation of its pods restarts it for a new bundle. */
export const BUNDLE_ANNOTATION = 'certlet/bundle'
const VOLUME_NAME = 'certlet-kubelet-ca'
const MOUNT_PATH = '/etc/certlet'
export const BUNDLE_FILE = `${MOUNT_PATH}/${BUNDLE_KEY}`
export const CA_ARG = `--${CA_FLAG}=${BUNDLE_FILE}`
export const VOLUME = { name: VOLUME_NAME, configMap: { name: BUNDLE_CONFIGMAP } }
export const MOUNT = { name: VOLUME_NAME, mountPath: MOUNT_PATH, readOnly: true }
export const INSECURE_FLAG = 'kubelet-insecure-tls'

/** Goes by image or command before name, because an addon-resizer sidecar is often named metrics-server-nanny. */
export function metricsContainer({ spec }: Deployment): Container | undefined {
  const { containers } = spec.template.spec
  const runsIt = ({ image = '', command = [] }: Container): boolean =>
    [image, command[0] ?? ''].some((text) => /(?:^|[/-])metrics-server(?:-\w+)?(?:[:@][^/]*)?$/.test(text))
  return containers.find(runsIt) ?? containers.find(({ name }) => name === 'metrics-server')
}

function tlsArguments(container: Container): TlsSettings['words'] {
  const all = LISTS.flatMap((list) => (container[list] ?? []).map((word, index) => ({ list, index, word })))
  return all.filter(({ word }, position) => {
    const previous = all[position - 1]?.word ?? ''
    const previousFlag = previous.includes('=') ? undefined : flagName(previous)
    if (previousFlag === CA_FLAG || (previousFlag === INSECURE_FLAG && /^(?:true|false)$/.test(word))) return true
    return flagName(word) === CA_FLAG || flagName(word) === INSECURE_FLAG
  })
}

export function readTlsSettings({ spec: { template } }: Deployment, container: Container): TlsSettings {
  return {
    words: tlsArguments(container),
    volume: template.spec.volumes?.find(({ name }) => name === VOLUME_NAME),
    mount: container.volumeMounts?.find(({ name }) => name === VOLUME_NAME),
    digest: template.metadata.annotations?.[BUNDLE_ANNOTATION],
  }
}

/** The CA flag replaces the first TLS flag. An existing volume is kept, since the API server has added defaults to it. */
export function verifyingSettings(current: TlsSettings, container: Container, digest: string): TlsSettings {
  const place = current.words[0] ?? { list: 'args', index: container.args?.length ?? 0 }
  return {
    words: [{ ...place, word: CA_ARG }],
    volume: current.volume ?? VOLUME,
    mount: current.mount ?? MOUNT,
    digest,
  }
}

/** Touches nothing else, so that a revert does not also undo an upgrade made since. */
export function writeTlsSettings(deployment: Deployment, container: Container, settings: TlsSettings): void {
  const { template } = deployment.spec
  const old = tlsArguments(container)
  for (const list of LISTS) {
    const words = container[list] ?? []
    for (const each of old.toReversed()) if (each.list === list) words.splice(each.index, 1)
    for (const each of settings.words) if (each.list === list) words.splice(each.index, 0, each.word)
    setList(container, list, words)
  }
  setList(template.spec, 'volumes', withOwnEntry(template.spec.volumes, settings.volume))
  setList(container, 'volumeMounts', withOwnEntry(container.volumeMounts, settings.mount))
  annotate(template.metadata, BUNDLE_ANNOTATION, settings.digest)
}

function withOwnEntry(list: Named[] = [], item: Named | undefined): Named[] {
  const index = list.findIndex(({ name }) => name === VOLUME_NAME)
  return list.toSpliced(index < 0 ? list.length : index, 1, ...(item ? [item] : []))
}

function setList<K extends string, T>(holder: { [key in NoInfer<K>]?: T[] }, key: K, list: T[]): void {
  if (list.length > 0) holder[key] = list
  else delete holder[key]
}

export function mountsBundle({ spec }: Deployment): boolean {
  return spec.template.spec.volumes?.some((volume) => textAt(volume, 'configMap', 'name') === BUNDLE_CONFIGMAP) === true
}
