import { homedir } from 'node:os'
import { isAbsolute, join, relative, resolve } from 'node:path'
import { Flags, type Interfaces } from '@oclif/core'
import { commonFlag, givenLogin, loginFlags, parsePortFlag, rareFlag } from '../../../core/cli/login-flags.js'
import { parseRole } from '../../../core/folder/config/values.js'
import { MANAGERS, type NodeSpec } from '../../../core/folder/model.js'
import { parseSanList } from '../../../lib/x509/names.js'

export const nodeFlags = {
  target: commonFlag(
    'The host to connect to. For a new node, NAME. With qga a socket, with kubevirt NAMESPACE/VMI.',
    'HOST',
    't',
  ),
  ...loginFlags,
  role: commonFlag('worker, or control-plane, which gets the CA key. A new node is a worker.', 'ROLE'),
  'extra-sans': Flags.string({
    summary: 'More names and addresses for the certificate, comma-separated or repeated. Replaces the recorded list.',
    aliases: ['kubelet-api-extra-sans'],
    multiple: true,
    multipleNonGreedy: true,
    helpValue: 'NAMES',
  }),
  'kubelet-port': rareFlag("The kubelet's port, if it differs from the cluster's setting.", 'PORT'),
  'pki-dir': rareFlag("The kubelet's --cert-dir, if it differs from the cluster's setting.", 'FOLDER'),
  'restart-command': rareFlag(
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
  const login = givenLogin(flags)
  const fields: { [Field in keyof NodeSpec]?: NodeSpec[Field] | undefined } = {
    target: flags.target,
    ...login,
    identity: login.identity && portablePath(login.identity, dir),
    role: flags.role === undefined ? undefined : parseRole(flags.role),
    extraSans: flags['extra-sans'] && parseSanList(flags['extra-sans'], '--extra-sans'),
    kubeletPort: parsePortFlag('kubelet-port', flags['kubelet-port']),
    pkiDir: flags['pki-dir'],
    restartCommand: flags['restart-command'],
    managedBy: flags['managed-by'],
  }
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined))
}

/** Relative to the cluster folder or to ~ where possible, so that the path also works in a colleague's clone. */
function portablePath(path: string, dir: string): string {
  const within = (base: string): string | undefined => {
    const rest = relative(base, path)
    return rest.startsWith('..') || isAbsolute(rest) ? undefined : rest
  }
  const fromHome = within(homedir())
  return within(resolve(dir)) ?? (fromHome === undefined ? path : join('~', fromHome))
}
