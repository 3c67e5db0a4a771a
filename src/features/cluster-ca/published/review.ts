// What a thief with an admin's login may have left behind, and a new CA does not end.
import { groupBy } from '../../../lib/collections.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import { listNodes } from '../../../lib/kube/cluster.js'
import { at, listAt, textAt } from '../../../lib/kube/json.js'
import { KUBE_SYSTEM } from '../../../lib/kube/object.js'
import { listed, printable, shorten } from '../../../lib/text.js'
import { listBootstrapTokens } from './bootstrap-tokens.js'
import { isStockGrant } from './stock-bindings.js'

export interface AccessToReview {
  kind: 'BootstrapToken' | 'Secret' | 'ClusterRoleBinding' | 'RoleBinding' | 'Pod'
  /** NAMESPACE/NAME, if it has a namespace. */
  name: string
  reason: string
}

const RBAC = '/apis/rbac.authorization.k8s.io/v1'
const MAX_LINES_OF_A_KIND = 30

const HEADINGS: Record<AccessToReview['kind'], string> = {
  BootstrapToken: 'Bootstrap tokens, each of which can get a node login from the new CA:',
  Secret: 'Service-account tokens that never expire:',
  ClusterRoleBinding: "ClusterRoleBindings that are not Kubernetes' or kubeadm's own:",
  RoleBinding: `RoleBindings in ${KUBE_SYSTEM} that are not Kubernetes' or kubeadm's own:`,
  Pod: "Pods on control planes that can read the host's files, and so the new key:",
}

/** No item holds a secret. */
export async function accessToReview(api: KubeClient): Promise<AccessToReview[]> {
  const tokens = (await listBootstrapTokens(api)).map(
    ({ name, expires }): AccessToReview => ({
      kind: 'BootstrapToken',
      name: `${KUBE_SYSTEM}/${name}`,
      reason: expires ? `valid until ${expires.toISOString()}` : 'never expires',
    }),
  )
  return [
    ...tokens,
    ...(await api.list('/api/v1/secrets?fieldSelector=type%3Dkubernetes.io/service-account-token', tokenSecret)),
    ...(await api.list(`${RBAC}/clusterrolebindings`, (item) => binding('ClusterRoleBinding', item))),
    ...(await api.list(`${RBAC}/namespaces/${KUBE_SYSTEM}/rolebindings`, (item) => binding('RoleBinding', item))),
    ...(await podsWithHostAccess(api)),
  ]
}

export function reviewLines(items: readonly AccessToReview[]): string[] {
  return [...groupBy(items, ({ kind }) => HEADINGS[kind])].flatMap(([heading, group]) => {
    const shown = group.slice(0, MAX_LINES_OF_A_KIND)
    const rest = group.length - shown.length
    return [
      heading,
      ...shown.map(({ name, reason }) => `  ${printable(shorten(`${name}: ${reason}`, 400))}`),
      ...(rest > 0 ? [`  and ${rest} more, which --json lists`] : []),
    ]
  })
}

const qualifiedName = (metadata: unknown): string =>
  [textAt(metadata, 'namespace'), textAt(metadata, 'name')].filter(Boolean).join('/')

const nameOf = (item: unknown): string => qualifiedName(at(item, 'metadata'))

function tokenSecret(item: unknown): AccessToReview {
  const account = textAt(item, 'metadata', 'annotations', 'kubernetes.io/service-account.name')
  return { kind: 'Secret', name: nameOf(item), reason: `logs in as the service account ${account}` }
}

function binding(kind: AccessToReview['kind'], item: unknown): AccessToReview | undefined {
  const role = textAt(item, 'roleRef', 'name') ?? ''
  const subjects = listAt(item, 'subjects').map((subject) => `${textAt(subject, 'kind')} ${qualifiedName(subject)}`)
  if (subjects.every((subject) => isStockGrant(role, subject))) return undefined
  return { kind, name: nameOf(item), reason: `gives ${role} to ${listed(subjects)}` }
}

async function podsWithHostAccess(api: KubeClient): Promise<AccessToReview[]> {
  const found: AccessToReview[] = []
  for (const { name, controlPlane } of (await listNodes(api)).nodes.values()) {
    if (!controlPlane) continue
    const pods = await api.list(`/api/v1/pods?fieldSelector=spec.nodeName%3D${name}`, (pod) => {
      const access = hostAccessOf(at(pod, 'spec'))
      if (access.length === 0 || isMirrorPod(pod)) return undefined
      return { kind: 'Pod', name: nameOf(pod), reason: `on ${name}, with ${listed(access, 4)}` } as const
    })
    found.push(...pods)
  }
  return found
}

/** A kubelet runs nothing for such an object: it stands for a manifest on the node. */
const isMirrorPod = (pod: unknown): boolean =>
  at(pod, 'metadata', 'annotations', 'kubernetes.io/config.mirror') !== undefined

function hostAccessOf(spec: unknown): string[] {
  const containers = ['initContainers', 'containers', 'ephemeralContainers'].flatMap((key) => listAt(spec, key))
  const isPrivileged = containers.some((container) => at(container, 'securityContext', 'privileged') === true)
  const paths = listAt(spec, 'volumes').flatMap((volume) => textAt(volume, 'hostPath', 'path') ?? [])
  return [
    ...(isPrivileged ? ['a privileged container'] : []),
    ...(at(spec, 'hostPID') === true ? ['hostPID'] : []),
    ...paths.map((path) => `hostPath ${path}`),
  ]
}
