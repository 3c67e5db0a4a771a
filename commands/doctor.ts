import { existsSync } from 'node:fs'
import { Flags } from '@oclif/core'
import { CONFIG } from '../src/cluster/config-file.js'
import { type Diagnosis, doctor } from '../src/operations/doctor/doctor.js'
import type { KubeOptions } from '../src/operations/kubernetes.js'
import { Outside } from '../src/operations/managed/outside.js'
import { ProxyDialer } from '../src/transport/proxy/dialer.js'
import { Questions } from '../src/transport/questions.js'
import { CertletCommand, type Report } from '../src/ui/command.js'
import { doctorReport } from '../src/ui/doctor.js'
import { kubeFlags } from '../src/ui/kube-flags.js'
import { ProgressDisplay } from '../src/ui/progress.js'
import { terminalPrompter } from '../src/ui/prompt.js'
import { kubeletProxyFlag, type ProxyFlags, proxyChoice } from '../src/ui/reach-proxy.js'
import { reachFlags, timeoutOf } from '../src/ui/run-flags.js'
import { withRun } from '../src/ui/with-run.js'

export default class Doctor extends CertletCommand {
  static override summary = "Audit a cluster's kubelet TLS, from a kubeconfig alone."
  static override description =
    'Shows what each kubelet serves, and whether the API server and metrics-server verify it. In a cluster folder it ' +
    "also checks the inventory, the control planes' own certificates and the nodes' proxy. Changes nothing. " +
    'Exits 1 on findings, or if anything could not be checked.'
  static override examples = [
    '<%= config.bin %> doctor',
    '<%= config.bin %> doctor --context prod --json',
    '<%= config.bin %> doctor --dir clusters/prod --verbose',
  ]
  static override flags = {
    verbose: Flags.boolean({ char: 'v', summary: 'List every node and file, however many there are.' }),
    ...reachFlags,
    'kubelet-proxy': kubeletProxyFlag,
    ...kubeFlags,
  }

  protected async report(): Promise<Report> {
    const { flags } = await this.parse(Doctor)
    const kube = { kubeconfig: flags.kubeconfig, context: flags.context, timeoutMs: timeoutOf(flags.timeout) }
    // A folder that was named must be there: a typing error must not pass for a clean audit.
    const inFolder = flags.dir !== '.' || existsSync(CONFIG)
    const diagnosis = await (inFolder
      ? withRun({ ...flags, 'dry-run': true }, (run) => doctor(kube, run.options.progress, run.outside, run), {
          askCluster: false,
        })
      : withoutFolder(kube, flags))
    return doctorReport(diagnosis, flags.verbose === true)
  }
}

async function withoutFolder(kube: KubeOptions, flags: ProxyFlags): Promise<Diagnosis> {
  const progress = await ProgressDisplay.open(false)
  try {
    const proxies = new ProxyDialer(new Questions(terminalPrompter((ask) => progress.aside(ask))))
    const choice = proxyChoice(flags, 'kubelet-proxy', (text) => progress.warn(text))
    return await doctor(kube, progress, new Outside(choice, proxies, kube.timeoutMs))
  } finally {
    progress.close()
  }
}
