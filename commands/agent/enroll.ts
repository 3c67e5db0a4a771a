import { resolve } from 'node:path'
import { Flags } from '@oclif/core'
import { CertletCommand, type Report } from '../../src/core/cli/command.js'
import { timeoutOf } from '../../src/core/cli/run-flags.js'
import {
  agentFlags,
  agentOverrides,
  enroll,
  identityFlags,
  openProver,
  withAgent,
} from '../../src/features/enrollment/index.js'
import { parseName } from '../../src/lib/x509/names.js'

export default class AgentEnroll extends CertletCommand {
  static override summary = 'Prove who this node is, and install the certificate that the service issues.'
  static override description =
    'Run it on the node, as root. The key never leaves the node. If the kubelet rejects its new pair, the old one is ' +
    'restored. It also starts the renewal timer. On an enrolled node, it needs no flags and spends no credential.'
  static override examples = [
    '<%= config.bin %> agent enroll --server https://ca.example.com:8443 --ca-file kubelet-ca.crt --token-file token',
    '<%= config.bin %> agent enroll --server https://ca.example.com:8443 --ca-file kubelet-ca.crt --attestor host-key',
    '<%= config.bin %> agent enroll --server https://ca.example.com:8443 --ca-pin sha256:HEX --attestor aws --client-cert',
  ]
  static override flags = {
    ...agentFlags,
    ...identityFlags,
    'no-timer': Flags.boolean({ summary: 'Install no systemd timer; run "agent renew" hourly yourself.' }),
    'client-cert': Flags.boolean({
      summary: "Also get the kubelet's client certificate and kubeconfig.",
      helpGroup: 'JOIN',
    }),
    'kubelet-kubeconfig': Flags.string({
      summary: 'Where --client-cert puts the kubeconfig.',
      default: '/etc/kubernetes/kubelet.conf',
      helpValue: 'FILE',
      helpGroup: 'JOIN',
    }),
  }

  protected override readonly findsHomeFolder = false

  protected async report(): Promise<Report> {
    const { flags } = await this.parse(AgentEnroll)
    const given = {
      ...agentOverrides(flags),
      name: flags.name === undefined ? undefined : parseName(flags.name, '--name'),
      timer: !flags['no-timer'],
      openProver: () => openProver(flags, timeoutOf(flags.timeout)),
      kubeconfigPath: flags['client-cert'] ? resolve(flags['kubelet-kubeconfig']) : undefined,
    }
    return withAgent(flags, (options) => enroll(given, options))
  }
}
