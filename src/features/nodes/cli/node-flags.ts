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

const text = (summary: string, helpValue: string, char?: Interfaces.AlphabetLowercase) =>
  Flags.string({ summary, helpValue, helpGroup: 'NODE', ...(char && { char }) })

export const loginFlags = {
  user: text('The user to log in as. Any but root implies --sudo.', 'USER', 'u'),
  port: text('The SSH port.', 'PORT', 'p'),
  identity: text('A private key for the login.', 'FILE', 'i'),
  sudo: Flags.boolean({ char: 's', summary: 'Become root with sudo.', allowNo: true, helpGroup: 'NODE' }),
  bastion: text('A jump host.', '[USER@]HOST[:PORT]'),
  'bastion-user': text('The user on the jump host.', 'USER'),
  'bastion-port': text("The jump host's SSH port.", 'PORT'),
  via: Flags.option({ options: VIAS })({ summary: 'How to reach the node; ssh at first.', helpGroup: 'NODE' }),
}

export const nodeFlags = {
  target: text('The host to reach, NAME at first; for qga a socket, for kubevirt NAMESPACE/VMI.', 'HOST', 't'),
  ...loginFlags,
  role: text('worker, as at first, or control-plane, which gets the CA key.', 'ROLE'),
  'extra-sans': Flags.string({
    summary: 'More names and addresses for the certificate, comma-separated or repeated. Replaces the remembered list.',
    aliases: ['kubelet-api-extra-sans'],
    multiple: true,
    multipleNonGreedy: true,
    helpValue: 'NAMES',
    helpGroup: 'NODE',
  }),
  'kubelet-port': text("The kubelet's port, if not the cluster's.", 'PORT'),
  'pki-dir': text("The kubelet's --cert-dir, if not the cluster's.", 'FOLDER'),
  'restart-command': text("What restarts the kubelet, if not the cluster's command.", 'COMMAND'),
  'managed-by': Flags.option({ options: MANAGERS })({
    summary: 'Who replaces its certificate; certlet at first.',
    helpGroup: 'NODE',
  }),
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

/** Written so that it also holds in a colleague's clone: from the folder, or from the home. */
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
