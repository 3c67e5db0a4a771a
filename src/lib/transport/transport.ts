import type { Duplex } from 'node:stream'
import type { KubeClient } from '../kube/client.js'
import type { Prompter } from './prompt-clock.js'
import type { ProxyChoice, StoredCredentials } from './proxy.js'

export const VIAS = ['ssh', 'openssh', 'local', 'qga', 'kubevirt', 'pod'] as const
export type Via = (typeof VIAS)[number]

/** Whether the node is reached through its hypervisor. Its target is then not a name of the node. */
export const isGuestAgent = (via: Via): boolean => via === 'qga' || via === 'kubevirt'

/** How to reach one node. What is left out comes from ~/.ssh/config. */
export interface Endpoint {
  via: Via
  /**
   * A host name, an alias in ~/.ssh/config, or an address without brackets.
   * For qga a socket's path, for kubevirt NAMESPACE/VMI, and for pod the Node's name.
   */
  target: string
  user?: string | undefined
  port?: number | undefined
  /** The absolute path of a private key. */
  identity?: string | undefined
  /** Left out: on for any user but root. */
  sudo?: boolean | undefined
  bastion?: string | undefined
  bastionUser?: string | undefined
  bastionPort?: number | undefined
}

export interface RunResult {
  exitCode: number
  /** May begin with whatever the login printed. */
  stdout: string
  stderr: string
}

/** An open connection to one node. Its methods fail with a CertletError, and never wait past their timeout. */
export interface Transport {
  /** The name or address that was dialled, after ~/.ssh/config was applied. Empty for a guest agent or a pod. */
  readonly host: string
  /** The IP address that was dialled, if the operator's machine can know it. */
  readonly address: string | undefined
  /** Whether the operator's machine dialled the node itself, with no jump host, proxy or proxy command between. */
  readonly direct: boolean
  /** What identifies the machine, for pinning: "ssh-ed25519 AAAA…", or "machine …" where there is no host key. */
  readonly identity: string
  /** Whether a script stays out of argument lists and logs, and so may hold a secret. */
  readonly privateInput: boolean
  /** A process on the node that lives as long as this connection, if that is not an SSH server. */
  readonly sessionPid?: number

  /** Runs a POSIX shell script as root. A lost connection is the error code "connection-lost". */
  run(script: string, timeoutMs: number): Promise<RunResult>
  /** Opens a TCP connection from the node's side. */
  tunnel?(host: string, port: number, timeoutMs: number): Promise<Duplex>
  close(): Promise<void>
}

/** A transport that closes when the signal that it was opened with aborts. If that takes time, `close` waits for it. */
export type OpenTransport = Omit<Transport, 'close'> & Partial<Pick<Transport, 'close'>>

/** The cluster that runs KubeVirt's virtual machines, as opposed to the one whose nodes they are. */
export interface InfraCluster {
  kubeconfig: string | undefined
  context: string | undefined
}

/** Where node pods are started. The client must stay open until the connector has closed. */
export interface PodOptions {
  client: KubeClient
  namespace: string
  /** Left out: the cluster's sandbox image. */
  image?: string | undefined
}

export interface ConnectorOptions {
  /** Called once, when the first node is reached by pod. */
  pod?: (() => Promise<PodOptions>) | undefined
  infra?: InfraCluster | undefined
  timeoutMs: number
  acceptNewHostKey: boolean
  /** Leaves known_hosts unwritten, for a dry run. */
  readOnly: boolean
  /** Absent without a terminal. */
  prompter?: Prompter | undefined
  /** Without it SSH is direct, whatever HTTPS_PROXY says. */
  sshProxy?: ProxyChoice | undefined
  storedCredentials?: StoredCredentials | undefined
}
