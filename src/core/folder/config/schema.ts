import * as z from 'zod/mini'
import { withoutUndefined } from '../../../lib/collections.js'
import { YEAR } from '../../../lib/duration.js'
import { InputError } from '../../../lib/errors.js'
import { isGuestAgent, VIAS } from '../../../lib/transport/transport.js'
import { KEY_TYPES, type KeyType } from '../../../lib/x509/keys.js'
import { parseName, parseSanList } from '../../../lib/x509/names.js'
import { parseNoProxy } from '../../proxy/no-proxy.js'
import * as proxyValues from '../../proxy/values.js'
import { MANAGERS, type NodeSpec, type ProxySettings, ROLES } from '../model.js'
import { explain } from './schema-errors.js'
import * as values from './values.js'

export const VERSION = 1

/** The description of each key in the JSON Schema, for editors. */
export const help = z.registry<{ description: string; enum?: readonly string[] }>()

function described<T extends z.ZodMiniType>(schema: T, description: string, choices?: readonly string[]): T {
  help.add(schema, choices ? { description, enum: choices } : { description })
  return schema
}

/** Runs one of certlet's own checks inside zod, which adds the value's path to an error. */
function checked<In, Out>(input: z.ZodMiniType<In>, check: (value: In) => Out, path: string[] = []) {
  const transform = z.transform((value: In, { issues }): Out => {
    try {
      return check(value)
    } catch (error) {
      if (!(error instanceof InputError)) throw error
      issues.push({ code: 'custom', input: value, path: [...path], params: { error } })
      return z.NEVER
    }
  })
  return z.pipe(input, transform)
}

type Check<T> = (text: string, what: string) => T
const text = <T>(what: string, check: Check<T>) => checked(z.string(), (value) => check(value, what))
const optional = <T extends z.ZodMiniType>(schema: T, about: string, choices?: readonly string[]) =>
  described(z.optional(schema), about, choices)
const choice = <T extends string>(what: string, choices: readonly T[], about: string) => {
  const parse: Check<T> = (value) => values.parseChoice(value, what, choices)
  return optional(text(what, parse), about, choices)
}
const port = (about: string) => optional(z.int().check(z.gte(1), z.lte(65535)), about)
const list = (what: string, check: Check<string>, about: string) => optional(z.array(text(what, check)), about)

const nodeSettings = {
  pkiDir: optional(text('pkiDir', values.parseFolder), "The kubelet's --cert-dir."),
  apiServerPkiDir: optional(text('apiServerPkiDir', values.parseFolder), "The API server's certificates folder."),
  kubeletPort: port('The port on which the kubelet serves.'),
  restartCommand: optional(text('restartCommand', values.parseLine), 'Restarts the kubelet. Run as root by sh.'),
}

const sans = z.strictObject({
  exclude: list('exclude', values.parseSanRule, 'Addresses, CIDR ranges and DNS names to leave out.'),
  admit: list('admit', values.parseSanRule, 'Addresses, CIDR ranges and DNS names to let in despite a rule.'),
  excludeInterfaces: list('excludeInterfaces', values.parseInterfaceGlob, 'Interfaces to leave out, such as "wg*".'),
  admitInterfaces: list('admitInterfaces', values.parseInterfaceGlob, 'Interfaces to let in despite a rule.'),
})

const vault = z.strictObject({
  mount: described(text('mount', values.parseVaultMount), 'The path of the PKI engine.'),
  role: described(text('role', values.parseVaultRole), 'The role that signs.'),
})

const credentials = z.strictObject({
  env: optional(text('env', proxyValues.parseVariableName), 'An environment variable that holds user:password.'),
  file: optional(text('file', values.parseLine), 'A file that holds user:password.'),
  secret: optional(text('secret', proxyValues.parseSecretName), 'NAMESPACE/NAME, with the keys username and password.'),
})

const proxy = z.strictObject({
  httpsProxy: optional(text('httpsProxy', proxyValues.parseProxyUrl), 'The proxy for HTTPS, without credentials.'),
  httpProxy: optional(text('httpProxy', proxyValues.parseProxyUrl), 'The proxy for plain HTTP, without credentials.'),
  noProxy: optional(
    checked(z.array(z.string()), (entries) => parseNoProxy(entries, 'noProxy')),
    'Domains, addresses and CIDR ranges to reach directly, besides those of the cluster.',
  ),
  caFile: optional(text('caFile', values.parseLine), 'The CA of a proxy that intercepts TLS.'),
  credentials: optional(checked(credentials, proxyValues.onlySource), 'Where the user and the password are.'),
})

const settings = z.strictObject({
  certificateLifetime: optional(text('certificateLifetime', values.parseLifetime), 'Such as 90d. Default 365d.'),
  keyType: choice('keyType', KEY_TYPES, "The type of nodes' keys. Default p256."),
  caKeyOnControlPlanes: optional(z.boolean(), 'Whether control planes get a copy of the CA key. Default true.'),
  ...nodeSettings,
  sans: optional(sans, "Which of a node's own addresses reach its certificate."),
  vault: optional(vault, 'Has Vault sign, at VAULT_ADDR. Set by certlet pki init --vault.'),
  sshProxy: optional(text('sshProxy', proxyValues.parseSshProxy), "A proxy for certlet's own SSH: a URL, or env."),
  podImage: optional(text('podImage', values.parseImage), "For via pod. Default: the cluster's sandbox image."),
  image: optional(text('image', values.parseImage), 'The Node.js image of the signer and the renewer, if a mirror.'),
  proxy: optional(checked(proxy, toProxy), "The nodes' egress proxy. Set by certlet proxy set."),
})

const nodeFields = z.strictObject({
  name: described(text('node name', parseName), 'The name under which the kubelet registers.'),
  target: optional(
    z.string(),
    'A host name, an address or an ssh alias; by default the name. Via qga, a socket; via kubevirt, NAMESPACE/VMI.',
  ),
  role: optional(text('role', values.parseRole), 'Default worker.', [...ROLES, 'master']),
  via: choice('via', VIAS, 'How the node is reached. Default ssh.'),
  user: optional(text('user', values.parseUser), 'The SSH user. Default: from ~/.ssh/config.'),
  port: port('The SSH port. Default: from ~/.ssh/config.'),
  identity: optional(text('identity', values.parseLine), 'A private key file: absolute, from ~ or from this folder.'),
  sudo: optional(z.boolean(), 'Default: on for any user but root.'),
  bastion: optional(text('bastion', values.parseBastion), 'A jump host, as [user@]host[:port].'),
  bastionUser: optional(text('bastionUser', values.parseUser), 'The user on the jump host.'),
  bastionPort: port('The SSH port of the jump host.'),
  extraSans: optional(
    checked(z.array(z.string()), (names) => parseSanList(names, 'extra SAN')),
    'More DNS names and addresses for the certificate.',
  ),
  managedBy: choice('managedBy', MANAGERS, 'Who replaces its certificate. Default certlet.'),
  hostKey: optional(text('hostKey', values.parseHostKey), 'The SSH host key with which it may enroll.'),
  ...nodeSettings,
})

export function nodeDefaults(name: string): Omit<NodeSpec, 'name'> {
  return { target: name, role: 'worker', via: 'ssh', extraSans: [] }
}

function toNode({ managedBy = 'certlet', ...written }: z.output<typeof nodeFields>): NodeSpec {
  const node: NodeSpec = { ...nodeDefaults(written.name), ...written }
  // The valid forms of a target depend on `via`.
  if (written.target !== undefined || isGuestAgent(node.via))
    node.target = values.parseTargetFor(node.via, node.target, 'target')
  return managedBy === 'certlet' ? node : { ...node, managedBy }
}

export const nodeSchema = checked(nodeFields, toNode, ['target'])

export const configSchema = z.strictObject({
  version: described(z.literal(VERSION), 'The format of this file.'),
  settings: optional(z.nullable(settings), 'For the whole cluster.'),
  nodes: optional(z.nullable(z.array(nodeSchema)), 'The nodes that certlet serves.'),
})

/** In the order in which they are written. */
export const NODE_KEYS = Object.keys(nodeFields.shape) as (keyof NodeSpec)[]

/** The keys of each mapping, by its parent key. */
export const KEYS = new Map<string, readonly string[]>([
  ['', Object.keys(configSchema.shape)],
  ['settings', Object.keys(settings.shape)],
  ['sans', Object.keys(sans.shape)],
  ['nodes', NODE_KEYS],
  ['vault', Object.keys(vault.shape)],
  ['proxy', Object.keys(proxy.shape)],
  ['credentials', Object.keys(credentials.shape)],
])

function toProxy({ httpsProxy, httpProxy, noProxy = [], caFile, credentials }: z.output<typeof proxy>): ProxySettings {
  if (!httpsProxy && !httpProxy)
    throw new InputError('bad-value', 'proxy has no URL', 'Add httpsProxy or httpProxy, or remove the section.')
  return withoutUndefined({ httpsProxy, httpProxy, noProxy, caFile, credentials })
}

export type Settings = ReturnType<typeof toSettings>

/** Fills in the defaults. */
export function toSettings(written: z.output<typeof settings> | null | undefined) {
  const { certificateLifetime = YEAR, sans, ...rest } = written ?? {}
  return {
    certificateLifetimeMs: certificateLifetime,
    keyType: 'p256' as KeyType,
    caKeyOnControlPlanes: true,
    pkiDir: '/var/lib/kubelet/pki',
    apiServerPkiDir: '/etc/kubernetes/pki',
    kubeletPort: 10250,
    restartCommand: 'systemctl restart kubelet',
    ...rest,
    // If Vault signs, the folder has no CA key.
    ...(rest.vault && { caKeyOnControlPlanes: false }),
    sans: { exclude: [], admit: [], excludeInterfaces: [], admitInterfaces: [], ...sans },
  }
}

/** Applies the file's checks to a node built from flags. Returns the node as it would be read from the file. */
export function checkNode(spec: Pick<NodeSpec, 'name'> & Partial<NodeSpec>): NodeSpec {
  const result = nodeSchema.safeParse(withoutUndefined(spec), { reportInput: true })
  if (result.success) return result.data
  throw explain(result.error.issues, KEYS, 'nodes').error
}
