import { Flags } from '@oclif/core'
import { stdoutColour } from '../../src/core/cli/colour.js'
import { CertletCommand, type Report } from '../../src/core/cli/command.js'
import { caKeyFileFlag, dryRunFlag } from '../../src/core/cli/flags.js'
import { kubeFlags, signerClusterFlags } from '../../src/core/cli/kube-flags.js'
import { withContext } from '../../src/core/cli/with-context.js'
import { type Pushed, pushCa, summarizeCa } from '../../src/features/ca/index.js'
import { describeSecret } from '../../src/features/signer/index.js'

const WORDS: Record<Pushed['outcome'], [done: string, planned: string]> = {
  created: ['Wrote the CA and its key to', 'Would write the CA and its key to'],
  updated: ['Updated', 'Would update'],
  unchanged: ['The CA is already in', 'The CA is already in'],
  deleted: ['Deleted', 'Would delete'],
  forgotten: ['Forgot', 'Would forget'],
  absent: ['Nothing is left of', 'Nothing is left of'],
}

export default class PkiPush extends CertletCommand {
  static override summary = 'Put the signing CA and its key into a Secret, for a signer that runs in a pod.'
  static override description = 'The folder remembers the Secret, and "pki rotate" keeps it up to date.'
  static override examples = [
    '<%= config.bin %> pki push --dry-run',
    '<%= config.bin %> pki push --infra-kubeconfig infra.conf --namespace tenant-a',
    '<%= config.bin %> pki push --delete',
  ]
  static override flags = {
    namespace: Flags.string({
      char: 'n',
      summary: "The Secret's namespace; the remembered one, or else certlet-system.",
      helpValue: 'NAME',
    }),
    name: Flags.string({ summary: 'Its name; the remembered one, or else certlet-ca.', helpValue: 'NAME' }),
    force: Flags.boolean({ summary: "Replace or delete a Secret that holds none of this folder's CAs." }),
    delete: Flags.boolean({ summary: 'Delete the Secret, and forget it.', exclusive: ['forget'] }),
    forget: Flags.boolean({ summary: 'Forget the Secret, and leave it as it is. Asks no cluster.' }),
    ...kubeFlags,
    ...signerClusterFlags,
    timeout: Flags.string({ summary: 'The longest wait for one answer.', helpValue: 'TIME', default: '30s' }),
    'ca-key-file': caKeyFileFlag,
    'dry-run': dryRunFlag,
  }

  protected async report(): Promise<Report> {
    const { flags } = await this.parse(PkiPush)
    const { namespace, name, kubeconfig, force, 'ca-key-file': caKeyFile } = flags
    const action = flags.delete ? 'delete' : flags.forget ? 'forget' : 'push'
    const dryRun = flags['dry-run'] === true
    const { ca, ...pushed } = await withContext(
      flags,
      async (context) => {
        const kube = { kubeconfig, context: flags.context, timeoutMs: context.timeoutMs }
        return {
          ...(await pushCa(context, { action, namespace, name, kube, caKeyFile, force })),
          ca: context.cas.bundle[0],
        }
      },
      { askCluster: false },
    )
    const where = `${describeSecret(pushed)}${pushed.server ? ` at ${pushed.server}` : ''}`
    const [done, planned] = WORDS[pushed.outcome]
    const headline = dryRun ? `${planned} ${where}` : `${stdoutColour.green('✔')} ${done} ${where}`
    return {
      json: { ...pushed, server: pushed.server ?? null, ca: summarizeCa(ca), dryRun },
      text: [headline, ...pushed.notices.map((notice) => `  ${notice}`)].join('\n'),
    }
  }
}
