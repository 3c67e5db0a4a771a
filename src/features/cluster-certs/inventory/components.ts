// How each component of a control plane runs, from what components.sh reports.
import { posix } from 'node:path'
import type { Reply } from '../../../core/node/reply.js'
import { findStaticPod, localAddress, type StaticPod } from '../../../core/node/static-pods.js'
import { CertletError } from '../../../lib/errors.js'
import { commandLineOf, hostPathOf } from '../../../lib/kube/container.js'
import { printable } from '../../../lib/text.js'
import type { Component } from '../model.js'
import { type Flags, readFlags, tlsAddressIn } from './flags.js'
import { closestProcess, flagsIn, type Process, readProcesses, readsOnlyFilesOf } from './processes.js'

type Name = Component['name']

export interface FoundComponent extends Component {
  /** By the node's clock. */
  startedAt: Date | undefined
  pod: StaticPod | undefined
}

const NAMES: Name[] = ['kube-apiserver', 'etcd', 'kube-controller-manager', 'kube-scheduler']
const DEFAULT_PORTS = { 'kube-apiserver': 6443, etcd: 2379, 'kube-controller-manager': 10257, 'kube-scheduler': 10259 }

export function readComponents(reply: Reply): FoundComponent[] {
  const processes = readProcesses(reply)
  return NAMES.flatMap((name) => {
    const pod = findStaticPod(reply, name)
    const unitFlags = name === 'etcd' && reply.has('unit arguments') ? flagsIn(reply.about('unit')) : undefined
    const declared = pod ? readFlags(commandLineOf(pod.container)) : unitFlags
    const running = closestProcess(
      processes.filter((one) => mayBeComponent(one, name, pod, declared)),
      declared,
    )
    const flags = running?.flags ?? declared
    if (!flags) return []
    const runsAs = pod ? { manifest: pod.path } : { unit: running?.unit ?? name }
    return { name, runsAs, pid: running?.pid, ...addressesOf(name, flags), flags, startedAt: running?.startedAt, pod }
  })
}

export const withFlags = (component: FoundComponent, flags: Flags): FoundComponent => ({
  ...component,
  ...addressesOf(component.name, flags),
  flags,
})

/** A distribution's package of etcd leaves a unit without TLS, which has no part in the cluster's PKI. */
export const isPlainEtcdUnit = ({ name, pod, flags }: FoundComponent): boolean =>
  name === 'etcd' && !pod && !flags.has('cert-file') && !flags.has('config-file')

/** What forbids a change to a node with this component. */
export function componentFault(component: FoundComponent): CertletError | undefined {
  const unread = etcdConfigOf(component)
  if (!unread) return component.pod?.rivalError ?? component.pod?.damageError
  const cause = `etcd's certificates are unknown: its configuration file ${printable(unread)} cannot be read`
  return new CertletError('unreadable-etcd-config', cause, 'Restore that file as YAML, with one setting on a line.')
}

/** With a configuration file, etcd ignores its other flags and its environment. */
export const etcdConfigOf = (component: FoundComponent): string | undefined =>
  component.name === 'etcd' ? fileOf(component, 'config-file') : undefined

/** The host's path of the file that a flag names. */
export function fileOf(component: FoundComponent | undefined, flag: string): string | undefined {
  const value = component?.flags.get(flag)
  if (!value) return undefined
  const path = posix.resolve('/', value)
  return hostPathOf(component?.pod?.spec, component?.pod?.container, path) ?? path
}

/** A node may run a second etcd or scheduler, on another port. It must not be taken for one that is down. */
function mayBeComponent(process: Process, name: Name, pod?: StaticPod, declared?: Flags): boolean {
  const { program, isInPod, flags } = process
  if (program !== name) return false
  // Without a manifest, a process in a pod is some workload on the host's network.
  if (!pod && isInPod) return false
  if (pod?.container && declared && !readsOnlyFilesOf(process, pod, declared)) return false
  if (!declared || !(pod?.container || declared.has('listen-client-urls'))) return true
  const portOf = (settings: Flags) => addressesOf(name, settings).address.split(':').at(-1)
  return portOf(flags) === portOf(declared)
}

function addressesOf(name: Name, flags: Flags): Pick<Component, 'address' | 'peerAddress'> {
  const address = localAddress(flags.get('bind-address') ?? '', flags.get('secure-port') ?? DEFAULT_PORTS[name])
  return {
    address: tlsAddressIn(flags.get('listen-client-urls')) ?? address,
    peerAddress: tlsAddressIn(flags.get('listen-peer-urls')),
  }
}
