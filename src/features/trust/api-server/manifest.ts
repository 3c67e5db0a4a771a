import { posix } from 'node:path'
import type { Document } from 'yaml'
import { localAddress } from '../../../core/node/static-pods.js'
import { parseYamlDocument } from '../../../lib/bounded-yaml.js'
import { CertletError } from '../../../lib/errors.js'
import { hostPathOf } from '../../../lib/kube/container.js'
import { at, listAt, textAt } from '../../../lib/kube/json.js'
import { quoted } from '../../../lib/text.js'
import { CA_FLAG } from '../ca-flag.js'

export const MANIFEST = '/etc/kubernetes/manifests/kube-apiserver.yaml'
/** Beside the manifests folder, not in it: the kubelet runs what it finds there. */
export const MANIFEST_BACKUP = '/etc/kubernetes/.kube-apiserver.certlet-old'
export const CLIENT_FLAG = 'kubelet-client-certificate'
/** The API server reads its CA file only at start, and a change to an annotation restarts a static pod. */
export const DIGEST_ANNOTATION = 'certlet/kubelet-ca-sha256'

const DEFAULT_GRACE_SECONDS = 30

export function unusualManifest(why: string): CertletError {
  return new CertletError(
    'unusual-manifest',
    `cannot edit ${MANIFEST}: ${why}`,
    'Give it the form that kubeadm writes, or make the change yourself: certlet trust apply --print',
  )
}

/** The API server's static pod, as far as certlet needs to understand it. */
export class Manifest {
  readonly document: Document
  readonly pod: unknown
  readonly #index: number
  readonly #container: unknown

  constructor(readonly text: string) {
    if (text.includes('\uFFFD')) throw unusualManifest('it is not UTF-8')
    this.document = parseYamlDocument(text)
    const [error] = this.document.errors
    if (error) throw unusualManifest(`it is not one YAML document (${quoted(error.message.split('\n')[0] ?? '')})`)
    try {
      this.pod = this.document.toJS({ maxAliasCount: 0 })
    } catch {
      throw unusualManifest('it uses YAML aliases')
    }
    const containers = listAt(this.pod, 'spec', 'containers')
    this.#index = containers.findIndex(
      (container) => posix.basename(textAt(container, 'command', '0') ?? '') === 'kube-apiserver',
    )
    this.#container = containers[this.#index]
    if (!this.#container) throw unusualManifest('no container has kube-apiserver as its command')
    if (at(this.pod, 'spec', 'hostNetwork') !== true) throw unusualManifest("the pod is not on the host's network")
  }

  /** Where in the document a flag is, and its value. */
  find(name: string): { path: (string | number)[]; value: string } | undefined {
    const flag = `--${name}`
    const found = ['command', 'args'].flatMap((list) =>
      listAt(this.#container, list).flatMap((argument, index) => {
        if (argument === flag) throw unusualManifest(`${flag} and its value are not joined by "="`)
        if (typeof argument !== 'string' || !argument.startsWith(`${flag}=`)) return []
        return { path: ['spec', 'containers', this.#index, list, index], value: argument.slice(flag.length + 1) }
      }),
    )
    if (found.length > 1) throw unusualManifest(`it has ${flag} more than once`)
    return found[0]
  }

  /** Empty where the API server verifies no kubelet. */
  get caFile(): string {
    return this.find(CA_FLAG)?.value ?? ''
  }

  get mountsPath(): (string | number)[] {
    return ['spec', 'containers', this.#index, 'volumeMounts']
  }

  get digest(): string | undefined {
    return textAt(this.pod, 'metadata', 'annotations', DIGEST_ANNOTATION)
  }

  get graceSeconds(): number {
    const seconds = at(this.pod, 'spec', 'terminationGracePeriodSeconds')
    return typeof seconds === 'number' && seconds >= 0 ? Math.ceil(seconds) : DEFAULT_GRACE_SECONDS
  }

  /** The address at which the node reaches this API server, bypassing any load balancer. */
  get address(): string {
    return localAddress(this.find('bind-address')?.value ?? '', this.find('secure-port')?.value ?? '6443')
  }

  /** The node's file that a flag names. */
  hostFileOf(flag: string): string {
    const value = this.find(flag)?.value
    const file = value && this.hostPathOf(value)
    if (file) return file
    throw unusualManifest(value ? `--${flag} names a file outside the folders that it mounts` : `it has no --${flag}`)
  }

  /** The node's path for one inside the container, if a hostPath volume leads there. */
  hostPathOf(path: string): string | undefined {
    return hostPathOf(at(this.pod, 'spec'), this.#container, path)
  }
}
