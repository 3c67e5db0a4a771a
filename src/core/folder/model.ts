import type { Endpoint } from '../../lib/transport/transport.js'
import type { KeyType } from '../../lib/x509/keys.js'

export const ROLES = ['worker', 'control-plane'] as const
export type Role = (typeof ROLES)[number]

/** Who replaces a node's certificate. */
export const MANAGERS = ['certlet', 'agent', 'signer'] as const
export type Manager = (typeof MANAGERS)[number]

/** Where a node keeps things. Set for the cluster under `settings`, and per node in the node's entry. */
export interface NodeSettings {
  /** The kubelet's --cert-dir. Default /var/lib/kubelet/pki. */
  pkiDir: string
  /** The API server's certificates folder, on control planes. Default /etc/kubernetes/pki. */
  apiServerPkiDir: string
  /** Default 10250. */
  kubeletPort: number
  /** Default "systemctl restart kubelet". */
  restartCommand: string
}

/** Which of a node's claims may reach its certificate. */
export interface SanSettings {
  /** Addresses, CIDR ranges and DNS names to leave out. */
  exclude: string[]
  /** The same, to let in although a rule leaves them out. */
  admit: string[]
  /** Globs such as "wg*". */
  excludeInterfaces: string[]
  admitInterfaces: string[]
}

/** A role of Vault's PKI engine. Vault's address is never a setting. */
export interface VaultSettings {
  mount: string
  role: string
}

/** Where the proxy's user and password are: a variable, a file (absolute, from ~ or from the folder), or NAMESPACE/NAME. */
export type CredentialsSource = { env: string } | { file: string } | { secret: string }

/** The nodes' way out. It never steers certlet's own traffic. It has at least one URL, and none holds credentials. */
export interface ProxySettings {
  httpsProxy?: string
  httpProxy?: string
  /** Besides the entries that certlet works out. */
  noProxy: string[]
  /** Absolute, from ~ or from the folder. */
  caFile?: string
  credentials?: CredentialsSource
}

export interface Settings extends NodeSettings {
  /** `certificateLifetime` in the file. Default 365d. */
  certificateLifetimeMs: number
  /** Of nodes' keys. Default p256. */
  keyType: KeyType
  /** Default true. */
  caKeyOnControlPlanes: boolean
  sans: SanSettings
  /** Given, Vault signs and there is no CA key. */
  vault?: VaultSettings | undefined
  /** For certlet's own SSH connections: a URL without credentials, or "env". */
  sshProxy?: string | undefined
  proxy?: ProxySettings | undefined
}

/** One entry of `nodes` in certlet.yaml. `identity` is as written there: it may be relative, or begin with "~". */
export interface NodeSpec extends Endpoint, Partial<NodeSettings> {
  /** Lower case, as the kubelet registers it. */
  name: string
  role: Role
  extraSans: string[]
  /** Left out: certlet. */
  managedBy?: Manager | undefined
  /** The SSH host key with which it may enroll, as "TYPE BASE64". */
  hostKey?: string | undefined
}

/** A certificate that the enrollment service issued. */
export interface IssuedToAgent {
  /** SHA-256 of its key's SPKI, in hex. */
  key: string
  serial: string
  sans: string[]
  /** ISO 8601, both. */
  issuedAt: string
  notAfter: string
  /** The issuing CA's fingerprint. */
  issuer: string
}

export interface Enrollment {
  /** Who enrolled, as its attestor names it. */
  subject: string
  /** The names that its attestor vouched for. */
  names: string[]
  /** What the agent has confirmed to be installed. */
  current?: IssuedToAgent | undefined
  /** What it was given since, and may or may not have installed. */
  pending?: IssuedToAgent | undefined
  /** The serial of what `subject` was given, where that is to take the place of an earlier enrollment. */
  replacement?: string | undefined
  /** Who was last given a client certificate for this name. */
  joinedBy?: string | undefined
  /** The fingerprints of the CAs that it last said it holds. */
  holds?: string[] | undefined
  /** The names that its certificates hold on the operator's word, so that a withdrawn one shows from outside. */
  given?: string[] | undefined
  /** When it enrolled, or was issued the certificate by which it was known again after its record had been lost. */
  provenAt?: string | undefined
}

/** What the folder remembers of a node besides its entry. */
export interface NodeState {
  /** The transport's identity at first contact. */
  pin?: string | undefined
  /** The target as it was then, and the address that it last led to. */
  target?: string | undefined
  address?: string | undefined
  /** The addresses and names of its Node, as last seen. They are claims. */
  nodeAddresses?: string[] | undefined
  /** Whether the node may hold the CA key, so that it is taken back even after a change of role. */
  holdsCaKey?: boolean | undefined
  /** The kubelet's running version when its certificate was issued. */
  kubeletVersion?: string | undefined
  /** The SANs of the certificate now on the node. */
  sans?: string[] | undefined
  /** The serial of a certificate that was installed without a restart on purpose. */
  awaitingRestart?: string | undefined
  /** Whether the node may have certlet's proxy files, so that they are looked for even after proxy unset. */
  hasProxy?: boolean | undefined
  /** A digest of the proxy settings that this folder last saw on it. */
  proxySettings?: string | undefined
  /** A digest of its entry as this folder last saw that in the cluster's mirror, if it was not a plain one. */
  mirrored?: string | undefined
  /** Without it, no agent can renew under this name. */
  enrollment?: Enrollment | undefined
}

export interface LedgerEntry {
  node: string
  serial: string
  sans: string[]
  /** ISO 8601, both. */
  issuedAt: string
  notAfter: string
  /** The issuing CA's fingerprint. */
  issuer: string
}
