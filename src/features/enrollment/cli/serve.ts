import { Flags, type Interfaces } from '@oclif/core'
import { parseCountFlag, parseDurationFlag } from '../../../core/cli/flags.js'
import { kubeFlags } from '../../../core/cli/kube-flags.js'
import { terminalPrompter } from '../../../core/cli/prompt.js'
import { holdServiceLock } from '../../../core/folder/lock/lock-file.js'
import { KUBE_TIMEOUT_MS } from '../../../core/service/cluster-access.js'
import { LiveFolder } from '../../../core/service/live-folder.js'
import { readiness } from '../../../core/service/readiness.js'
import type { Service, ServiceParts } from '../../../core/service/serve.js'
import { parseCidrs, refuseUnusedFlags, serveFlags } from '../../../core/service/serve-flags.js'
import { HOUR } from '../../../lib/duration.js'
import type { Attestor } from '../attestors/attestor.js'
import { awsAttestor } from '../attestors/aws.js'
import { tokenAttestor } from '../attestors/token.js'
import { ATTESTORS, type AttestorName, pinOf } from '../protocol.js'
import { enrollmentCertificate } from '../service/certificate.js'
import { ClientIssuer } from '../service/client-issuer.js'
import { openEnrollment } from '../service/routes.js'
import { awsFlags, awsOptions } from './aws-flags.js'

export const enrollmentFlags = {
  ...serveFlags,
  'metrics-auth': Flags.option({ options: ['token'] as const })({
    summary: 'Start even if --metrics-token-file does not exist yet, as with an optional Secret.',
    dependsOn: ['metrics-token-file'],
    helpGroup: 'SERVER',
  }),
  attestor: Flags.option({ options: ATTESTORS, multiple: true, delimiter: ',' })({
    summary: 'How nodes may prove who they are. Repeat it for several.',
    default: ['token'],
  }),
  'max-renewals': Flags.string({ summary: 'How many nodes may renew at a time.', helpValue: 'N', default: '3' }),
  settle: Flags.string({
    summary: 'How long a node still counts against --max-renewals after it has renewed.',
    helpValue: 'TIME',
    env: 'CERTLET_SETTLE',
    default: '15s',
  }),
  'allow-cidr': Flags.string({
    summary: 'Grant a node the addresses that it claims in this range. Repeat it for several.',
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

type EnrollmentFlags = Interfaces.InferredFlags<typeof enrollmentFlags> & { dir: string }

export async function openEnrollmentService(flags: EnrollmentFlags, parts: ServiceParts): Promise<Service> {
  const { names, log, metrics } = parts
  const policy = {
    maxRenewals: parseCountFlag('max-renewals', flags['max-renewals'], 1, 10_000),
    settleMs: parseDurationFlag('settle', flags.settle, { min: 0, max: HOUR }),
    allowCidrs: parseCidrs('allow-cidr', flags['allow-cidr']),
  }
  if (!flags['client-cert']) refuseUnusedFlags(flags, Object.keys(kubeFlags), '--client-cert')
  if (!flags.attestor.includes('aws')) refuseUnusedFlags(flags, Object.keys(awsFlags), '--attestor aws')

  const keySource = { caKeyFile: flags['ca-key-file'], prompter: terminalPrompter((ask) => ask()) }
  const live = await LiveFolder.open(flags.dir, keySource)
  process.once('exit', await holdServiceLock(live.dir, 'enrollment'))
  const attestors = await Promise.all([...new Set(flags.attestor)].map((name) => openAttestor(name, live, flags)))
  const { bundle } = await live.current()
  const { kubeconfig, context, 'api-server': apiServer } = flags
  const clients = flags['client-cert']
    ? await ClientIssuer.open(live.dir, { kubeconfig, context, apiServer, timeoutMs: KUBE_TIMEOUT_MS })
    : undefined
  return {
    ...(await openEnrollment({ live, attestors, ...policy, clients, log }, metrics)),
    dir: live.dir,
    certificate: enrollmentCertificate(live, names, log),
    ready: readiness({ 'the cluster folder cannot sign': () => live.checkSigning() }, log),
    startupFields: { pins: bundle.map(pinOf) },
  }
}

async function openAttestor(name: AttestorName, live: LiveFolder, flags: EnrollmentFlags): Promise<Attestor> {
  if (name === 'token') return tokenAttestor(live.dir)
  if (name === 'aws') return awsAttestor(awsOptions(flags))
  name satisfies 'host-key'
  // It loads ssh2, which is large.
  const { hostKeyAttestor } = await import('../attestors/host-key.js')
  return hostKeyAttestor(live)
}
