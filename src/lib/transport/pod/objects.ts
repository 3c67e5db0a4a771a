// The objects of one connection. Its ServiceAccount owns the others, so deleting that one is enough.
import { randomBytes } from 'node:crypto'
import { HOUR, SECOND } from '../../duration.js'
import { at, listAt, textAt } from '../../kube/json.js'
import { agentCommand } from './agent.js'

export const RBAC = 'rbac.authorization.k8s.io'
export const COMPONENT_LABEL = 'app.kubernetes.io/component'
export const COMPONENT = 'node-pod'
export const HOLDER_ANNOTATION = 'certlet.io/holder'
/** The kubelet ends a pod after this time, even if its loop hangs. */
export const POD_DEADLINE_MS = 6 * HOUR

const HOST_PATH = '/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/opt/bin'
const TOKEN_SECONDS = 3600
const LIB64_SYSTEMS = /Red Hat|CentOS|Rocky|Alma|Oracle|Fedora|Amazon|SUSE|Flatcar|Euler/i

export interface ConnectionId {
  namespace: string
  name: string
}

export const newConnectionId = (namespace: string): ConnectionId => ({
  namespace,
  name: `certlet-node-${randomBytes(6).toString('hex')}`,
})

export const isConnectionName = (name: string): boolean => /^certlet-node-[0-9a-f]{12}$/.test(name)

export const inputName = ({ name }: ConnectionId): string => `${name}-in`
export const outputName = ({ name }: ConnectionId): string => `${name}-out`

export function collectionPath(namespace: string, resource: string): string {
  const group = resource.startsWith('role') ? `/apis/${RBAC}/v1` : '/api/v1'
  return `${group}/namespaces/${namespace}/${resource}`
}

export function objectPaths(id: ConnectionId): string[] {
  const path = (resource: string, name = id.name): string => `${collectionPath(id.namespace, resource)}/${name}`
  const secrets = [inputName(id), outputName(id)].map((name) => path('secrets', name))
  return [...secrets, ...['pods', 'rolebindings', 'roles', 'serviceaccounts'].map((resource) => path(resource))]
}

const LABELS = { 'app.kubernetes.io/name': 'certlet', [COMPONENT_LABEL]: COMPONENT }

export function serviceAccount(id: ConnectionId, holder: string) {
  const metadata = { ...id, labels: LABELS, annotations: { [HOLDER_ANNOTATION]: holder } }
  return { apiVersion: 'v1', kind: 'ServiceAccount', metadata, automountServiceAccountToken: false }
}

/** What the pod's token allows: to read its own scripts, write its own replies, and end its own connection. */
export function channelObjects(id: ConnectionId, accountUid: string) {
  const metadata = ownedMetadata(id, accountUid)
  const secret = (name: string) => ({ apiVersion: 'v1', kind: 'Secret', metadata: { ...metadata, name } })
  const rule = (verb: string, resource: string, name: string) => ({
    apiGroups: [''],
    resources: [resource],
    resourceNames: [name],
    verbs: [verb],
  })
  const rules = [
    rule('watch', 'secrets', inputName(id)),
    rule('patch', 'secrets', outputName(id)),
    rule('delete', 'serviceaccounts', id.name),
  ]
  return {
    input: secret(inputName(id)),
    output: secret(outputName(id)),
    role: { apiVersion: `${RBAC}/v1`, kind: 'Role', metadata, rules },
    binding: {
      apiVersion: `${RBAC}/v1`,
      kind: 'RoleBinding',
      metadata,
      roleRef: { apiGroup: RBAC, kind: 'Role', name: id.name },
      subjects: [{ kind: 'ServiceAccount', ...id }],
    },
  }
}

function ownedMetadata(id: ConnectionId, uid: string) {
  return { ...id, labels: LABELS, ownerReferences: [{ apiVersion: 'v1', kind: 'ServiceAccount', name: id.name, uid }] }
}

/** The host's folders that its shell and chroot need. One that is missing would keep the pod from starting. */
export function programFolders(node: unknown): string[] {
  const info = (key: string): string => textAt(node, 'status', 'nodeInfo', key) ?? ''
  const loaderInLib64 = ['amd64', 'ppc64le'].includes(info('architecture')) && !/Alpine/i.test(info('osImage'))
  return ['bin', 'lib', 'usr', ...(loaderInLib64 || LIB64_SYSTEMS.test(info('osImage')) ? ['lib64'] : [])]
}

/** A kubelet under pressure admits only critical pods. Otherwise none is used: on a full node it evicts a workload. */
function isUnderPressure(node: unknown): boolean {
  return listAt(node, 'status', 'conditions').some(
    (each) => textAt(each, 'type')?.endsWith('Pressure') && at(each, 'status') === 'True',
  )
}

/** Without `accountUid` it is for a dry run, and has the namespace's default account. */
export function nodePod(id: ConnectionId, node: unknown, image: string, accountUid?: string) {
  const folders = programFolders(node)
  // With this type, a missing folder is not created on the host.
  const hostVolume = (name: string, path: string) => ({ name, hostPath: { path, type: 'Directory' } })
  const sources = [
    { serviceAccountToken: { path: 'token', expirationSeconds: TOKEN_SECONDS } },
    { configMap: { name: 'kube-root-ca.crt', items: [{ key: 'ca.crt', path: 'ca.crt' }] } },
  ]
  const container = {
    name: 'certlet',
    image,
    imagePullPolicy: 'IfNotPresent',
    command: agentCommand(id.namespace, id.name),
    env: [{ name: 'PATH', value: HOST_PATH }],
    securityContext: { privileged: true, runAsUser: 0, runAsGroup: 0 },
    terminationMessagePolicy: 'FallbackToLogsOnError',
    volumeMounts: [
      { name: 'host', mountPath: '/host' },
      { name: 'account', mountPath: '/certlet', readOnly: true },
      ...folders.map((name) => ({ name, mountPath: `/${name}`, readOnly: true })),
    ],
  }
  return {
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: accountUid ? ownedMetadata(id, accountUid) : { ...id, labels: LABELS },
    spec: {
      nodeName: textAt(node, 'metadata', 'name'),
      ...(accountUid && { serviceAccountName: id.name }),
      ...(isUnderPressure(node) && { priorityClassName: 'system-node-critical' }),
      automountServiceAccountToken: false,
      enableServiceLinks: false,
      hostNetwork: true,
      hostPID: true,
      tolerations: [{ operator: 'Exists' }],
      restartPolicy: 'Never',
      activeDeadlineSeconds: POD_DEADLINE_MS / SECOND,
      // A deletion then does not wait for the kubelet, which may be down.
      terminationGracePeriodSeconds: 0,
      containers: [container],
      volumes: [
        hostVolume('host', '/'),
        { name: 'account', projected: { sources, defaultMode: 0o400 } },
        ...folders.map((name) => hostVolume(name, `/${name}`)),
      ],
    },
  }
}
