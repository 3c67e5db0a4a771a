// Which image a node pod runs in. None of the image's programs run, but its /etc/ld.so.preload would.
// So it comes from a repository that the cluster's control plane already depends on, whatever else a node calls "pause".
import { tryOr } from '../../errors.js'
import type { KubeClient } from '../../kube/client.js'
import { ClusterConfiguration, KUBEADM_CONFIG } from '../../kube/cluster-configuration.js'
import { ignoreForbiddenOrMissing } from '../../kube/failures.js'
import { listAt, textAt } from '../../kube/json.js'
import { CONTROL_PLANE_NODES } from '../../kube/nodes.js'
import type { ConfigMap } from '../../kube/object.js'
import { memoize } from '../../memoize.js'

const REGISTRY = 'registry.k8s.io'
const OLD_REGISTRY = 'k8s.gcr.io'

/** The sandbox image that kubeadm pulls, from each minor version of Kubernetes on. */
const PAUSE_TAGS = [
  [34, '3.10.1'],
  [31, '3.10'],
  [26, '3.9'],
  [25, '3.8'],
] as const
const OLDEST_PAUSE_TAG = '3.7'

const imagesOf = (node: unknown): string[] =>
  listAt(node, 'status', 'images').flatMap((image) => listAt(image, 'names').map(String))

/** A runtime lists a repository on Docker Hub by its full name. */
const namesOf = (repository: string): string[] => [repository, `docker.io/${repository}`]

/** `repository` is kubeadm's. Only a tag counts: a digest could name any image that a node was given. */
export function sandboxImageAmong(images: readonly string[], repository: string): string | undefined {
  const prefixes = [...namesOf(repository), REGISTRY, OLD_REGISTRY].map((each) => `${each}/pause:`)
  const withTag = (prefix: string) =>
    images.filter((image) => image.startsWith(prefix) && /^\w[\w.-]{0,127}$/.test(image.slice(prefix.length)))
  return prefixes.flatMap(withTag)[0]
}

/** A node may pull from it, so a ConfigMap's word is not enough: the control planes must have images from there. */
export function repositoryToPull(controlPlaneImages: readonly string[], repository: string): string {
  const isUsed = controlPlaneImages.some((image) => namesOf(repository).some((name) => image.startsWith(`${name}/`)))
  return isUsed ? repository : REGISTRY
}

export function kubeadmSandboxImage(node: unknown, repository: string): string {
  const minor = Number(/^v1\.(\d+)/.exec(textAt(node, 'status', 'nodeInfo', 'kubeletVersion') ?? '')?.[1])
  return `${repository}/pause:${PAUSE_TAGS.find(([since]) => minor >= since)?.[1] ?? OLDEST_PAUSE_TAG}`
}

async function kubeadmRepository(client: KubeClient): Promise<string> {
  const map = await client.find<ConfigMap>(KUBEADM_CONFIG).catch(ignoreForbiddenOrMissing)
  return (map && tryOr(undefined, () => textAt(new ClusterConfiguration(map).plain, 'imageRepository'))) || REGISTRY
}

/** Returns a function that gives a Node's sandbox image. */
export async function sandboxImages(client: KubeClient): Promise<(node: unknown) => Promise<string>> {
  const repository = await kubeadmRepository(client)
  const ofControlPlanes = memoize(() => client.list(CONTROL_PLANE_NODES, imagesOf).catch(() => []))
  return async (node) => {
    const own = sandboxImageAmong(imagesOf(node), repository)
    if (own) return own
    // A Node lists only its 50 largest images, and this one is the smallest. Control planes have few.
    const images = (await ofControlPlanes()).flat()
    return sandboxImageAmong(images, repository) ?? kubeadmSandboxImage(node, repositoryToPull(images, repository))
  }
}
