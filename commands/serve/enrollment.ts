import { Flags } from '@oclif/core'
import { CertletCommand, type Report } from '../../src/core/cli/command.js'
import { parseCountFlag, parseDurationFlag } from '../../src/core/cli/flags.js'
import { kubeFlags } from '../../src/core/cli/kube-flags.js'
import { terminalPrompter } from '../../src/core/cli/prompt.js'
import { holdServiceLock } from '../../src/core/folder/lock/service-lock.js'
import { LiveFolder } from '../../src/core/service/live-folder.js'
import { readiness } from '../../src/core/service/readiness.js'
import { serve } from '../../src/core/service/serve.js'
import { parseCidrs, refuseUnusedFlags, serveFlags } from '../../src/core/service/serve-flags.js'
import type { Attestor } from '../../src/features/enrollment/index.js'
import {
  ATTESTORS,
  type AttestorName,
  awsAttestor,
  awsFlags,
  awsOptions,
  enrollmentCertificate,
  hostKeyAttestor,
  openClientIssuer,
  openEnrollment,
  pinOf,
  tokenAttestor,
} from '../../src/features/enrollment/index.js'
import { HOUR, SECOND } from '../../src/lib/duration.js'

const KUBE_TIMEOUT = 20 * SECOND

export default class ServeEnrollment extends CertletCommand {
  static override summary = 'Run the HTTPS service from which nodes fetch and renew their own certificates.'
  static override description =
    'One replica runs on a cluster folder, until SIGTERM or Ctrl-C. It logs JSON lines to stdout, or with --json to stderr.'
  static override examples = [
    '<%= config.bin %> serve enrollment --listen 192.0.2.10:8443',
    '<%= config.bin %> serve enrollment --listen 0.0.0.0:8443 --san enroll.example.com --attestor token --attestor host-key',
    '<%= config.bin %> serve enrollment --listen 192.0.2.10:8443 --client-cert --kubeconfig admin.conf',
  ]
  static override flags = {
    ...serveFlags,
    'metrics-auth': Flags.option({ options: ['token'] as const })({
      summary: 'Start even if --metrics-token-file is not there yet, as with a Secret that is optional.',
      dependsOn: ['metrics-token-file'],
    }),
    attestor: Flags.option({ options: ATTESTORS, multiple: true, delimiter: ',' })({
      summary: 'How nodes may prove who they are. Repeat it for several.',
      default: ['token'],
    }),
    'max-renewals': Flags.string({ summary: 'How many nodes may renew at a time.', helpValue: 'N', default: '3' }),
    settle: Flags.string({
      summary: 'How long a renewed node keeps its place before the next may begin.',
      helpValue: 'TIME',
      env: 'CERTLET_SETTLE',
      default: '15s',
    }),
    'allow-cidr': Flags.string({
      summary: "Believe a node's word on its addresses in this range. Repeat it for several.",
      helpValue: 'CIDR',
      multiple: true,
    }),
    'client-cert': Flags.boolean({ summary: "Also give a node its kubelet's client certificate, through Kubernetes." }),
    ...kubeFlags,
    'api-server': Flags.string({
      summary: "The API server's URL for kubelets, if not the one in cluster-info or the kubeconfig.",
      helpValue: 'URL',
      dependsOn: ['client-cert'],
    }),
    ...awsFlags,
  }

  protected async report(): Promise<Report> {
    const { flags } = await this.parse(ServeEnrollment)
    const policy = {
      maxRenewals: parseCountFlag('max-renewals', flags['max-renewals'], 1, 10_000),
      settleMs: parseDurationFlag('settle', flags.settle, { min: 0, max: HOUR }),
      allowCidrs: parseCidrs('allow-cidr', flags['allow-cidr']),
    }
    const { kubeconfig, context, 'api-server': apiServer } = flags
    if (!flags['client-cert']) refuseUnusedFlags(flags, Object.keys(kubeFlags), '--client-cert')
    if (!flags.attestor.includes('aws')) refuseUnusedFlags(flags, Object.keys(awsFlags), '--attestor aws')
    return serve(flags, {
      name: 'enrollment',
      async open({ names, log, metrics }) {
        const keySource = { caKeyFile: flags['ca-key-file'], prompter: terminalPrompter((ask) => ask()) }
        const live = await LiveFolder.open(flags.dir, keySource)
        process.once('exit', await holdServiceLock(live.dir, 'enrollment'))
        const makers: Record<AttestorName, () => Attestor | Promise<Attestor>> = {
          token: () => tokenAttestor(live.dir),
          'host-key': () => hostKeyAttestor(live),
          aws: () => awsAttestor(awsOptions(flags)),
        }
        const attestors = await Promise.all([...new Set(flags.attestor)].map(async (name) => makers[name]()))
        const { folder, bundle } = await live.current()
        const clients = flags['client-cert']
          ? await openClientIssuer(folder, { kubeconfig, context, apiServer, timeoutMs: KUBE_TIMEOUT })
          : undefined
        return {
          ...(await openEnrollment({ live, attestors, ...policy, clients, log, metrics })),
          dir: live.dir,
          certificate: enrollmentCertificate(live, names, log),
          ready: readiness({ 'the cluster folder cannot sign': () => live.checkSigning() }, log),
          startupFields: { pins: bundle.map(pinOf) },
        }
      },
    })
  }
}
