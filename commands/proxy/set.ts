import { Flags } from '@oclif/core'
import type { Report } from '../../src/core/cli/command.js'
import { dryRunFlag } from '../../src/core/cli/flags.js'
import { kubeFlags } from '../../src/core/cli/kube-flags.js'
import { terminalPrompter } from '../../src/core/cli/prompt.js'
import { PasswordSafeCommand, setProxy, settingsReport } from '../../src/features/proxy/index.js'
import { InputError } from '../../src/lib/errors.js'

const helpGroup = 'CREDENTIALS'

export default class ProxySet extends PasswordSafeCommand {
  static override summary = "Record the nodes' proxy in the cluster folder."
  static override description =
    'It changes only the settings that you give, and "none" clears one. No node changes until certlet proxy apply. ' +
    'certlet.yaml says where the credentials are, and never holds them. CERTLET_PROXY_CREDENTIALS overrides any source.'
  static override examples = [
    '<%= config.bin %> proxy set --https-proxy http://proxy.example.com:3128 --username svc-nodes',
    '<%= config.bin %> proxy set --no-proxy .example.com,10.0.0.0/8 --ca-file proxy-ca.pem',
    {
      description: 'Change the password alone:',
      command: '<%= config.bin %> proxy set --password-stdin <password.txt',
    },
  ]
  static override flags = {
    'https-proxy': Flags.string({ summary: 'The proxy for HTTPS, and so for image pulls.', helpValue: 'URL|none' }),
    'http-proxy': Flags.string({
      summary: 'The proxy for plain HTTP. If it is the first and only proxy given, it serves HTTPS too.',
      helpValue: 'URL|none',
    }),
    'no-proxy': Flags.string({
      summary: "Domains, addresses and CIDR ranges to reach directly, besides the cluster's own. Replaces the list.",
      helpValue: 'A,B|none',
      multiple: true,
    }),
    'ca-file': Flags.string({
      summary: 'The CA of a proxy that intercepts TLS. It is copied into the folder.',
      helpValue: 'FILE|none',
    }),
    'ssh-proxy': Flags.string({ summary: "A proxy for certlet's own SSH connections.", helpValue: 'URL|env|none' }),
    username: Flags.string({
      summary: "The proxy's user. certlet asks for the password, and stores both.",
      helpValue: 'USER',
      helpGroup,
    }),
    'password-stdin': Flags.boolean({ summary: 'Read the password from standard input.', helpGroup }),
    'credentials-env': Flags.string({ summary: 'A variable that holds user:password.', helpValue: 'NAME', helpGroup }),
    'credentials-file': Flags.string({ summary: 'A file that holds user:password.', helpValue: 'FILE', helpGroup }),
    'credentials-secret': Flags.string({
      summary: 'A Secret with the keys username and password.',
      helpValue: 'NAMESPACE/NAME',
      helpGroup,
    }),
    'keep-credentials': Flags.boolean({
      summary: 'Approve sending the recorded credentials to the proxy that is now set.',
      helpGroup,
    }),
    'no-credentials': Flags.boolean({ summary: 'The proxy needs no credentials.', helpGroup }),
    ...kubeFlags,
    'dry-run': dryRunFlag,
  }

  protected async report(): Promise<Report> {
    const { argv, flags } = await this.parse(ProxySet)
    this.refuseArguments(argv)
    const request = {
      httpsProxy: flags['https-proxy'],
      httpProxy: flags['http-proxy'],
      noProxy: flags['no-proxy'],
      caFile: flags['ca-file'],
      sshProxy: flags['ssh-proxy'],
      username: flags.username,
      passwordStdin: flags['password-stdin'],
      credentialsEnv: flags['credentials-env'],
      credentialsFile: flags['credentials-file'],
      credentialsSecret: flags['credentials-secret'],
      keepCredentials: flags['keep-credentials'],
      noCredentials: flags['no-credentials'],
    }
    if (Object.values(request).every((value) => value === undefined))
      throw new InputError('usage', 'nothing to set', 'Give --https-proxy URL, or see certlet proxy set --help.')
    const { dir, kubeconfig, context } = flags
    const dryRun = Boolean(flags['dry-run'])
    const prompter = terminalPrompter((ask) => ask())
    const result = await setProxy(dir, { ...request, kubeconfig, context, dryRun, prompter })
    const { changed } = result
    const done =
      changed.length > 0 ? `${dryRun ? 'Would record' : 'Recorded'} ${changed.join(', ')}` : 'Nothing to change'
    const forNodes = !dryRun && changed.some((part) => part !== 'sshProxy')
    return settingsReport(done, result, dryRun, forNodes ? 'To apply it to the nodes: certlet proxy apply' : undefined)
  }
}
