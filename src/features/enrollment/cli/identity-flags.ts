import { Flags, type Interfaces } from '@oclif/core'
import { repeatableFlag, textFlag } from '../../../core/cli/flags.js'
import { InputError } from '../../../lib/errors.js'
import type { Prover } from '../attestors/attestor.js'
import { AWS_METADATA_URL, awsProver } from '../attestors/aws.js'
import { tokenProver } from '../attestors/token.js'
import { ATTESTORS } from '../protocol.js'

const helpGroup = 'IDENTITY'
const ATTESTOR_OF_FLAG = { 'token-file': 'token', 'host-key': 'host-key', 'aws-metadata-url': 'aws' } as const

export const identityFlags = {
  name: textFlag("The node's name. Default: the token's, or the host name.", 'NAME', helpGroup),
  attestor: Flags.option({ options: ATTESTORS })({ summary: 'How the node proves who it is.', helpGroup }),
  'token-file': textFlag('A one-time token; - is standard input.', 'FILE'),
  'host-key': repeatableFlag('A private SSH host key, if not those in /etc/ssh. Repeatable.', 'FILE', helpGroup),
  'aws-metadata-url': textFlag("EC2's metadata service, if not the usual.", 'URL', helpGroup),
}

/** Undefined if the flags give no credential. */
export async function openProver(
  flags: Omit<Interfaces.InferredFlags<typeof identityFlags>, 'json'>,
  timeoutMs: number,
): Promise<Prover | undefined> {
  const implied = Object.entries(ATTESTOR_OF_FLAG).filter(([flag]) => flag in flags)
  const attestor = flags.attestor ?? implied[0]?.[1]
  const [other] = implied.find(([, owner]) => owner !== attestor) ?? []
  if (other) throw new InputError('usage', `--${other} is not for the ${attestor} attestor`, 'Give one credential.')
  if (attestor === 'aws') return awsProver(flags['aws-metadata-url'] ?? AWS_METADATA_URL, timeoutMs)
  if (attestor === 'host-key') {
    // It loads ssh2, which is large.
    const { hostKeyProver } = await import('../attestors/host-key.js')
    return hostKeyProver(flags['host-key'] ?? [])
  }
  attestor satisfies 'token' | undefined
  if (flags['token-file'] !== undefined) return tokenProver(flags['token-file'])
  if (attestor) throw new InputError('usage', 'no credential is given', 'Give --token-file.')
  return undefined
}
