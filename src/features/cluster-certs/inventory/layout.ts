// Where a control plane keeps each certificate: where a flag says, or else where kubeadm puts it.
import { posix } from 'node:path'
import { hostOf, isLoopback } from '../../../lib/net/dial.js'
import type { CaName, Leaf } from '../model.js'
import { type FoundComponent, fileOf } from './components.js'
import { urlsIn } from './flags.js'

export type LeafRole = Pick<Leaf, 'name' | 'ca' | 'usedBy'>

interface Location {
  path: string
  /** A flag names it. Any other file is listed only if it is there. */
  isRequired: boolean
}

export interface CaLocation extends Location {
  name: CaName
  /** Further files that some component trusts for the same purpose. */
  otherPaths: string[]
  /** The places where its key may be. */
  keyPaths: string[]
}

export interface PairLocation extends Location, LeafRole {
  keyPath: string
}

export interface KubeconfigLocation extends Location, LeafRole {
  /** The file as the running process sees it. */
  mountedPath: string | undefined
}

export interface Layout {
  folder: string
  cas: CaLocation[]
  pairs: PairLocation[]
  kubeconfigs: KubeconfigLocation[]
}

const API = 'kube-apiserver'
const KUBERNETES = '/etc/kubernetes'

const PAIRS: (LeafRole & { flags: [certificate: string, key: string] })[] = [
  { name: 'apiserver', ca: 'ca', usedBy: API, flags: ['tls-cert-file', 'tls-private-key-file'] },
  { name: 'apiserver-etcd-client', ca: 'etcd-ca', usedBy: API, flags: ['etcd-certfile', 'etcd-keyfile'] },
  {
    name: 'apiserver-kubelet-client',
    ca: 'ca',
    usedBy: API,
    flags: ['kubelet-client-certificate', 'kubelet-client-key'],
  },
  {
    name: 'front-proxy-client',
    ca: 'front-proxy-ca',
    usedBy: API,
    flags: ['proxy-client-cert-file', 'proxy-client-key-file'],
  },
  { name: 'etcd-server', ca: 'etcd-ca', usedBy: 'etcd', flags: ['cert-file', 'key-file'] },
  { name: 'etcd-peer', ca: 'etcd-ca', usedBy: 'etcd', flags: ['peer-cert-file', 'peer-key-file'] },
  // Kubespray names this pair in etcd's environment.
  { name: 'etcd-healthcheck-client', ca: 'etcd-ca', usedBy: undefined, flags: ['etcdctl-cert', 'etcdctl-key'] },
]

const KUBECONFIGS: LeafRole[] = [
  { name: 'admin.conf', ca: 'ca', usedBy: undefined },
  { name: 'super-admin.conf', ca: 'ca', usedBy: undefined },
  { name: 'controller-manager.conf', ca: 'ca', usedBy: 'kube-controller-manager' },
  { name: 'scheduler.conf', ca: 'ca', usedBy: 'kube-scheduler' },
]

/** `defaultFolder` is kubeadm's certificates folder, for a node whose API server does not show another. */
export function layoutOf(
  components: readonly FoundComponent[],
  defaultFolder: string,
  ownAddresses: readonly string[],
): Layout {
  const named = (name: string | undefined) => components.find((component) => component.name === name)
  const [api, etcd] = [named(API), named('etcd')]
  const clientCa = fileOf(api, 'client-ca-file')
  const folder = clientCa?.endsWith('/ca.crt') ? posix.dirname(clientCa) : defaultFolder
  const hasEtcd = etcd !== undefined || mayUseOwnEtcd(api, ownAddresses)
  const pairs = PAIRS.filter(({ name }) => hasEtcd || !name.startsWith('etcd-'))
  return {
    folder,
    cas: [
      locateCa(
        'ca',
        [clientCa],
        `${folder}/ca.crt`,
        fileOf(named('kube-controller-manager'), 'cluster-signing-key-file'),
      ),
      locateCa(
        'etcd-ca',
        [fileOf(etcd, 'trusted-ca-file'), fileOf(etcd, 'peer-trusted-ca-file'), fileOf(api, 'etcd-cafile')],
        `${folder}/etcd/ca.crt`,
      ),
      locateCa('front-proxy-ca', [fileOf(api, 'requestheader-client-ca-file')], `${folder}/front-proxy-ca.crt`),
    ],
    pairs: pairs.map(({ flags: [certificateFlag, keyFlag], ...role }) => {
      const component = role.usedBy === API ? api : etcd
      const flagged = fileOf(component, certificateFlag)
      const path = flagged ?? `${folder}/${role.name.replace(/^etcd-/, 'etcd/')}.crt`
      return {
        ...role,
        path,
        keyPath: fileOf(component, keyFlag) ?? keyBeside(path),
        isRequired: flagged !== undefined,
      }
    }),
    kubeconfigs: KUBECONFIGS.map((role) => locateKubeconfig(role, named(role.usedBy))),
  }
}

/** With an external etcd, any files of a local one are leftovers. */
function mayUseOwnEtcd(api: FoundComponent | undefined, ownAddresses: readonly string[]): boolean {
  const hosts = urlsIn(api?.flags.get('etcd-servers')).map(hostOf)
  return hosts.length === 0 || hosts.some((host) => isLoopback(host) || ownAddresses.includes(host))
}

/** kubeadm keeps the key of ca.crt in ca.key, and Kubespray that of ca.pem in ca-key.pem. */
export function keyBeside(path: string): string {
  return path.endsWith('.pem') ? path.replace(/\.pem$/, '-key.pem') : `${path.replace(/\.crt$/, '')}.key`
}

function locateCa(name: CaName, flagged: (string | undefined)[], defaultPath: string, flaggedKey?: string): CaLocation {
  const paths = [...new Set(flagged.flatMap((path) => path ?? []))]
  const [path = defaultPath, ...otherPaths] = paths
  // A flag may name a bundle that holds kubeadm's CA among others.
  const keyPaths = new Set([keyBeside(path), flaggedKey ?? keyBeside(defaultPath)])
  return { name, path, otherPaths, keyPaths: [...keyPaths], isRequired: paths.length > 0 }
}

function locateKubeconfig(role: LeafRole, component: FoundComponent | undefined): KubeconfigLocation {
  const flagged = fileOf(component, 'kubeconfig')
  const inside = posix.resolve('/', component?.flags.get('kubeconfig') ?? '')
  return {
    ...role,
    path: flagged ?? `${KUBERNETES}/${role.name}`,
    isRequired: flagged !== undefined,
    mountedPath: flagged && component?.pid ? `/proc/${component.pid}/root${inside}` : undefined,
  }
}
