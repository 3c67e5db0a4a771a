import { existsSync } from 'node:fs'
import { homedir } from 'node:os'
import { isAbsolute, join, relative, resolve } from 'node:path'
import { Flags, type Interfaces } from '@oclif/core'
import { parseCountFlag } from '../../../core/cli/flags.js'
import { parseRole } from '../../../core/folder/config/values.js'
import { MANAGERS, type NodeSpec } from '../../../core/folder/model.js'
import { InputError } from '../../../lib/errors.js'
import { quoted } from '../../../lib/text.js'
import { VIAS } from '../../../lib/transport/transport.js'
import { parseSanList } from '../../../lib/x509/names.js'

const common = (summary: string, helpValue: string, char?: Interfaces.AlphabetLowercase) =>
  Flags.string({ summary, helpValue, ...(char && { char }) })
const rare = (summary: string, helpValue: string) => Flags.string({ summary, helpValue, helpGroup: 'NODE' })

export const loginFlags = {
  user: common('The user to log in as. Any but root implies --sudo.', 'USER', 'u'),
  port: common('The SSH port.', 'PORT', 'p'),
  identity: common('A private key for the login.', 'FILE', 'i'),
  sudo: Flags.boolean({ char: 's', summary: 'Become root with sudo.', allowNo: true, helpGroup: 'NODE' }),
  bastion: rare('A jump host.', '[USER@]HOST[:PORT]'),
  'bastion-user': rare('The user on the jump host.', 'USER'),
  'bastion-port': rare("The jump host's SSH port.", 'PORT'),
  via: Flags.option({ options: VIAS })({ summary: 'How to reach the node. For a new node, ssh.', helpGroup: 'NODE' }),
}

export const nodeFlags = {
  target: common(
    'The host to connect to. For a new node, NAME. With qga a socket, with kubevirt NAMESPACE/VMI.',
    'HOST',
    't',
  ),
  ...loginFlags,
  role: common('worker, or control-plane, which gets the CA key. A new node is a worker.', 'ROLE'),
  'extra-sans': Flags.string({
    summary: 'More names and addresses for the certificate, comma-separated or repeated. Replaces the recorded list.',
    aliases: ['kubelet-api-extra-sans'],
    multiple: true,
    multipleNonGreedy: true,
    helpValue: 'NAMES',
  }),
  'kubelet-port': rare("The kubelet's port, if it differs from the cluster's setting.", 'PORT'),
  'pki-dir': rare("The kubelet's --cert-dir, if it differs from the cluster's setting.", 'FOLDER'),
  'restart-command': rare(
    "The command that restarts the kubelet, if it differs from the cluster's setting.",
    'COMMAND',
  ),
  'managed-by': Flags.option({ options: MANAGERS })({
    summary: "Who renews the node's certificate. For a new node, certlet.",
    helpGroup: 'NODE',
  }),
}

/** For a command that needs a login only now and then: its help lists all of these flags under NODE. */
export function inNodeGroup<T extends Record<string, object>>(flags: T): T {
  return Object.fromEntries(Object.entries(flags).map(([name, flag]) => [name, { ...flag, helpGroup: 'NODE' }])) as T
}

/** The fields that the flags gave, and no others. */
export function givenFields(
  flags: Partial<Interfaces.InferredFlags<typeof nodeFlags>>,
  dir: string,
): Partial<NodeSpec> {
  const port = (name: 'port' | 'bastion-port' | 'kubelet-port'): number | undefined =>
    flags[name] === undefined ? undefined : parseCountFlag(name, flags[name], 1, 65_535)
  const fields: { [Field in keyof NodeSpec]?: NodeSpec[Field] | undefined } = {
    target: flags.target,
    user: flags.user,
    port: port('port'),
    identity: flags.identity === undefined ? undefined : portablePath(flags.identity, dir),
    sudo: flags.sudo,
    bastion: flags.bastion,
    bastionUser: flags['bastion-user'],
    bastionPort: port('bastion-port'),
    via: flags.via,
    role: flags.role === undefined ? undefined : parseRole(flags.role),
    extraSans: flags['extra-sans'] && parseSanList(flags['extra-sans'], '--extra-sans'),
    kubeletPort: port('kubelet-port'),
    pkiDir: flags['pki-dir'],
    restartCommand: flags['restart-command'],
    managedBy: flags['managed-by'],
  }
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined))
}

/** Relative to the cluster folder or to ~ where possible, so that the path also works in a colleague's clone. */
function portablePath(typed: string, dir: string): string {
  const path = resolve(typed.replace(/^~(?=\/)/, homedir()))
  if (!existsSync(path)) throw new InputError('no-identity', `there is no key at ${quoted(path)}`, 'Check --identity.')
  const within = (base: string): string | undefined => {
    const rest = relative(base, path)
    return rest.startsWith('..') || isAbsolute(rest) ? undefined : rest
  }
  const fromHome = within(homedir())
  return within(resolve(dir)) ?? (fromHome === undefined ? path : join('~', fromHome))
}
