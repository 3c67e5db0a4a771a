// A node's processes, as the shell in this folder knows them.

import type { Parameters } from '../../../core/node/script.js'
import { commandOf, type ShellCall } from '../../../core/node/transaction.js'
import { hostPort } from '../../../lib/net/dial.js'
import { loginArguments } from '../login.js'
import { caOf, componentOf, leafOf } from '../lookup.js'
import type { Component, ComponentName, Leaf, NodePki } from '../model.js'

/** One word for each, which can be part of a shell variable's name. */
export const SHELL_NAMES: Record<ComponentName, string> = {
  'kube-apiserver': 'api',
  etcd: 'etcd',
  'kube-controller-manager': 'controller',
  'kube-scheduler': 'scheduler',
  kubelet: 'kubelet',
}

/** The flag whose value tells a component from another process of its name, such as a second etcd for events. */
const OWN_FLAGS: Record<Component['name'], string> = {
  'kube-apiserver': 'tls-cert-file',
  etcd: 'cert-file',
  'kube-controller-manager': 'kubeconfig',
  'kube-scheduler': 'kubeconfig',
}

/** From SIGTERM to SIGKILL. An API server closes its port at once, and would then wait a minute for its watches. */
const GRACE_SECONDS: Record<Component['name'], number> = {
  'kube-apiserver': 2,
  etcd: 15,
  'kube-controller-manager': 5,
  'kube-scheduler': 5,
}

const MAX_DRAIN_SECONDS = 120

/** The kernel keeps so much of a process's name. */
const PROCESS_NAME_LENGTH = 15

export const isStaticPod = ({ runsAs }: Component): boolean => 'manifest' in runsAs

export const loginWords = (leaf: Leaf | undefined): string[] => (leaf ? loginArguments(leaf) : ['none', '', ''])

export const useLogin = (leaf: Leaf | undefined): ShellCall => ['use_login', ...loginWords(leaf)]

const loginCommand = (leaf: Leaf | undefined): string => commandOf([useLogin(leaf)])

export const kubeletAddressOf = ({ facts }: NodePki, port: number): string =>
  hostPort(facts.listener ?? '127.0.0.1', port)

export const etcdClientOf = (pki: NodePki): Leaf | undefined =>
  leafOf(pki, 'etcd-healthcheck-client', 'apiserver-etcd-client', 'etcd-peer')

/** For restart.sh. */
export function processParameters(pki: NodePki, kubeletPort: number): Parameters {
  const { components } = pki
  const staticPods = components.filter(isStaticPod).map(({ name }) => SHELL_NAMES[name])
  const entries = components.flatMap(({ name, pid, runsAs, flags }) => [
    [`pid_${SHELL_NAMES[name]}`, pid ?? ''],
    [`process_${SHELL_NAMES[name]}`, name.slice(0, PROCESS_NAME_LENGTH)],
    [`argument_${SHELL_NAMES[name]}`, flags.get(OWN_FLAGS[name]) ?? ''],
    [`unit_${SHELL_NAMES[name]}`, 'unit' in runsAs ? runsAs.unit : ''],
    [`grace_${SHELL_NAMES[name]}`, GRACE_SECONDS[name] + drainSeconds(flags)],
  ])
  return {
    ...Object.fromEntries(entries),
    static_pods: staticPods.join(' '),
    kubelet_address: kubeletAddressOf(pki, kubeletPort),
    kubelet_login: loginCommand(leafOf(pki, 'apiserver-kubelet-client')),
  }
}

/** An API server with this flag serves on for a while, so that its load balancer can notice. */
function drainSeconds(flags: Component['flags']): number {
  const [, minutes = 0, seconds = 0] =
    /^(?:(\d{1,2})m)?(?:(\d{1,3})s)?$/.exec(flags.get('shutdown-delay-duration') ?? '') ?? []
  return Math.min(60 * Number(minutes) + Number(seconds), MAX_DRAIN_SECONDS)
}

/** For etcd.sh. */
export function etcdParameters(pki: NodePki): Parameters {
  return {
    etcd_peer_address: componentOf(pki, 'etcd')?.peerAddress ?? '',
    etcd_ca: caOf(pki, 'etcd-ca')?.path ?? '',
    etcd_peer_login: loginCommand(leafOf(pki, 'etcd-peer')),
    etcd_client_login: loginCommand(etcdClientOf(pki)),
  }
}
