import { resolve } from 'node:path'
import { Flags, type Interfaces } from '@oclif/core'
import { CertletCommand, type Report } from '../../src/core/cli/command.js'
import { timeoutOf } from '../../src/core/cli/run-flags.js'
import type { Prover } from '../../src/features/enrollment/index.js'
import {
  ATTESTORS,
  AWS_METADATA_URL,
  agentFlags,
  awsProver,
  enroll,
  givenToAgent,
  hostKeyProver,
  repeatable,
  tokenProver,
  withAgent,
} from '../../src/features/enrollment/index.js'
import { InputError } from '../../src/lib/errors.js'
import { parseName } from '../../src/lib/x509/names.js'

const helpGroup = 'IDENTITY'
const ATTESTOR_OF = { 'token-file': 'token', 'host-key': 'host-key', 'aws-metadata-url': 'aws' } as const

export default class AgentEnroll extends CertletCommand {
  static override summary = 'Prove who this node is, and install the certificate that the service issues.'
  static override description =
    'Run it on the node, as root. The key is made here and stays here. A kubelet that does not take its new pair is ' +
    'put back on the old one. It also starts the timer that renews. On a node that has enrolled, it needs no flag and spends no credential.'
  static override examples = [
    '<%= config.bin %> agent enroll --server https://ca.example.com:8443 --ca-file kubelet-ca.crt --token-file token',
    '<%= config.bin %> agent enroll --server https://ca.example.com:8443 --ca-file kubelet-ca.crt --attestor host-key',
    '<%= config.bin %> agent enroll --server https://ca.example.com:8443 --ca-pin sha256:HEX --attestor aws --client-cert',
  ]
  static override flags = {
    ...agentFlags,
    name: Flags.string({
      summary: "The node's name; the token's, or else the host name.",
      helpValue: 'NAME',
      helpGroup,
    }),
    attestor: Flags.option({ options: ATTESTORS })({ summary: 'How the node proves who it is.', helpGroup }),
    'token-file': Flags.string({ summary: 'A one-time token; - is standard input.', helpValue: 'FILE', helpGroup }),
    'host-key': repeatable('A private SSH host key, if not those in /etc/ssh. Repeatable.', 'FILE', helpGroup),
    'aws-metadata-url': Flags.string({ summary: "EC2's metadata service, if elsewhere.", helpValue: 'URL', helpGroup }),
    'client-cert': Flags.boolean({ summary: "Also get the kubelet's client certificate and kubeconfig." }),
    'no-timer': Flags.boolean({ summary: 'Install no systemd timer: something else runs "agent renew" hourly.' }),
    'kubelet-kubeconfig': Flags.string({
      summary: 'Where --client-cert puts the kubeconfig.',
      default: '/etc/kubernetes/kubelet.conf',
      helpValue: 'FILE',
    }),
  }

  protected async report(): Promise<Report> {
    const { flags } = await this.parse(AgentEnroll)
    const application = {
      ...givenToAgent(flags),
      name: flags.name === undefined ? undefined : parseName(flags.name, '--name'),
      timer: !flags['no-timer'],
      openProver: () => openProver(flags),
      kubeconfigPath: flags['client-cert'] ? resolve(flags['kubelet-kubeconfig']) : undefined,
    }
    return withAgent(flags, (options) => enroll(application, options))
  }
}

async function openProver(
  flags: Omit<Interfaces.InferredFlags<typeof AgentEnroll.flags>, 'json'>,
): Promise<Prover | undefined> {
  const implied = Object.entries(ATTESTOR_OF).filter(([flag]) => flag in flags)
  const attestor = flags.attestor ?? implied[0]?.[1]
  const [stray] = implied.find(([, owner]) => owner !== attestor) ?? []
  if (stray) throw new InputError('usage', `--${stray} is not for the ${attestor} attestor`, 'Give one credential.')
  if (attestor === 'host-key') {
    return hostKeyProver(flags['host-key'] ?? [])
  }
  if (attestor === 'aws') {
    return awsProver(flags['aws-metadata-url'] ?? AWS_METADATA_URL, timeoutOf(flags.timeout))
  }
  if (flags['token-file'] !== undefined) return tokenProver(flags['token-file'])
  if (attestor) throw new InputError('usage', 'no credential is given', 'Give --token-file.')
  return undefined
}
