// The parts of metrics-server's Deployment that decide whom it trusts. Pure.
import * as z from 'zod/mini'
import { annotate, type KubeObject, type Metadata } from '../../lib/kube/object.js'
import { CA_FLAG } from './cluster-configuration.js'
import { BUNDLE_KEY, BUNDLE_MAP } from './published.js'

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
export const Wiring = z.object({
  words: z.array(z.object({ list: z.enum(LISTS), index: z.number(), word: z.string() })),
  volume: z.optional(Named),
  mount: z.optional(Named),
  digest: z.optional(z.string()),
})
export type Wiring = z.infer<typeof Wiring>

/** metrics-server reads its CA file once. This annotation of its pods restarts it for a new bundle. */
export const DIGEST = 'certlet/bundle'
const NAME = 'certlet-kubelet-ca'
const FOLDER = '/etc/certlet'
export const BUNDLE_FILE = `${FOLDER}/${BUNDLE_KEY}`
export const CA_ARG = `--${CA_FLAG}=${BUNDLE_FILE}`
export const VOLUME = { name: NAME, configMap: { name: BUNDLE_MAP } }
export const MOUNT = { name: NAME, mountPath: FOLDER, readOnly: true }
export const INSECURE_FLAG = 'kubelet-insecure-tls'

/** By its image or command first: an addon-resizer beside it is often called metrics-server-nanny. */
export function serverOf({ spec }: Deployment): Container | undefined {
  const { containers } = spec.template.spec
  const runsIt = ({ image = '', command = [] }: Container): boolean =>
    [image, command[0] ?? ''].some((text) => /(?:^|[/-])metrics-server(?:-\w+)?(?:[:@][^/]*)?$/.test(text))
  return containers.find(runsIt) ?? containers.find(({ name }) => name === 'metrics-server')
}

/** Kubernetes' flag parser takes underscores for dashes. */
export const flagName = (word: string): string | undefined => /^--([\w-]+)(?:=|$)/.exec(word)?.[1]?.replaceAll('_', '-')

function wordsOf(container: Container): Wiring['words'] {
  const all = LISTS.flatMap((list) => (container[list] ?? []).map((word, index) => ({ list, index, word })))
  return all.filter(({ word }, position) => {
    const previous = all[position - 1]?.word ?? ''
    const owner = previous.includes('=') ? undefined : flagName(previous)
    if (owner === CA_FLAG || (owner === INSECURE_FLAG && /^(?:true|false)$/.test(word))) return true
    return flagName(word) === CA_FLAG || flagName(word) === INSECURE_FLAG
  })
}

export function readWiring({ spec: { template } }: Deployment, container: Container): Wiring {
  return {
    words: wordsOf(container),
    volume: template.spec.volumes?.find(({ name }) => name === NAME),
    mount: container.volumeMounts?.find(({ name }) => name === NAME),
    digest: template.metadata.annotations?.[DIGEST],
  }
}

/** The CA flag takes the place of the first flag that goes. A volume that is there has the API server's defaults. */
export function verifyingWiring(now: Wiring, container: Container, digest: string): Wiring {
  const place = now.words[0] ?? { list: 'args', index: container.args?.length ?? 0 }
  return { words: [{ ...place, word: CA_ARG }], volume: now.volume ?? VOLUME, mount: now.mount ?? MOUNT, digest }
}

/** Leaves all else as it is, so that going back does not also undo an upgrade made since. */
export function setWiring({ spec: { template } }: Deployment, container: Container, wiring: Wiring): void {
  const old = wordsOf(container)
  for (const list of LISTS) {
    const words = container[list] ?? []
    for (const each of old.toReversed()) if (each.list === list) words.splice(each.index, 1)
    for (const each of wiring.words) if (each.list === list) words.splice(each.index, 0, each.word)
    setList(container, list, words)
  }
  setList(template.spec, 'volumes', replaced(template.spec.volumes, wiring.volume))
  setList(container, 'volumeMounts', replaced(container.volumeMounts, wiring.mount))
  annotate(template.metadata, DIGEST, wiring.digest)
}

function replaced(list: Named[] = [], item: Named | undefined): Named[] {
  const index = list.findIndex(({ name }) => name === NAME)
  return list.toSpliced(index < 0 ? list.length : index, 1, ...(item ? [item] : []))
}

function setList<K extends string, T>(holder: { [key in NoInfer<K>]?: T[] }, key: K, list: T[]): void {
  if (list.length > 0) holder[key] = list
  else delete holder[key]
}
