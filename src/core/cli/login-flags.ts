import { existsSync } from 'node:fs'
import { homedir } from 'node:os'
import { resolve } from 'node:path'
import { Flags, type Interfaces } from '@oclif/core'
import { withoutUndefined } from '../../lib/collections.js'
import { InputError } from '../../lib/errors.js'
import { quoted } from '../../lib/text.js'
import { type Endpoint, VIAS } from '../../lib/transport/transport.js'
import { parseCountFlag } from './flags.js'

export const commonFlag = (summary: string, helpValue: string, char?: Interfaces.AlphabetLowercase) =>
  Flags.string({ summary, helpValue, ...(char && { char }) })
export const rareFlag = (summary: string, helpValue: string) => Flags.string({ summary, helpValue, helpGroup: 'NODE' })

export const loginFlags = {
  user: commonFlag('The user to log in as. Any but root implies --sudo.', 'USER', 'u'),
  port: commonFlag('The SSH port.', 'PORT', 'p'),
  identity: commonFlag('A private key for the login.', 'FILE', 'i'),
  sudo: Flags.boolean({ char: 's', summary: 'Become root with sudo.', allowNo: true, helpGroup: 'NODE' }),
  bastion: rareFlag('A jump host.', '[USER@]HOST[:PORT]'),
  'bastion-user': rareFlag('The user on the jump host.', 'USER'),
  'bastion-port': rareFlag("The jump host's SSH port.", 'PORT'),
  via: Flags.option({ options: VIAS })({ summary: 'How to reach the node. For a new node, ssh.', helpGroup: 'NODE' }),
}

export type LoginFlags = Partial<Interfaces.InferredFlags<typeof loginFlags>>

export const parsePortFlag = (name: string, text: string | undefined): number | undefined =>
  text === undefined ? undefined : parseCountFlag(name, text, 1, 65_535)

/** The fields that the flags gave, and no others. */
export function givenLogin(flags: LoginFlags): Partial<Endpoint> {
  return withoutUndefined({
    user: flags.user,
    port: parsePortFlag('port', flags.port),
    identity: flags.identity === undefined ? undefined : findIdentity(flags.identity),
    sudo: flags.sudo,
    bastion: flags.bastion,
    bastionUser: flags['bastion-user'],
    bastionPort: parsePortFlag('bastion-port', flags['bastion-port']),
    ...(flags.via && { via: flags.via }),
  })
}

function findIdentity(typed: string): string {
  const path = resolve(typed.replace(/^~(?=\/)/, homedir()))
  if (existsSync(path)) return path
  throw new InputError('no-identity', `there is no key at ${quoted(path)}`, 'Check --identity.')
}
