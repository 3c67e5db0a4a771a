import { existsSync } from 'node:fs'
import { Flags } from '@oclif/core'
import { CertletCommand, type Report } from '../src/core/cli/command.js'
import { kubeFlags } from '../src/core/cli/kube-flags.js'
import { ProgressDisplay } from '../src/core/cli/progress.js'
import { terminalPrompter } from '../src/core/cli/prompt.js'
import { kubeletProxyFlag, type ProxyFlags, proxyChoice } from '../src/core/cli/proxy-flags.js'
import { connectionFlags, timeoutOf } from '../src/core/cli/run-flags.js'
import { withContext } from '../src/core/cli/with-context.js'
import type { KubeOptions } from '../src/core/context/cluster-api.js'
import { DirectKubeletProbe } from '../src/core/context/direct-probe.js'
import { CONFIG } from '../src/core/folder/config/config-file.js'
import { type Diagnosis, doctor, doctorReport } from '../src/features/doctor/index.js'
import { PromptClock } from '../src/lib/transport/prompt-clock.js'
import { ProxyDialer } from '../src/lib/transport/proxy.js'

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
    ...connectionFlags,
    'kubelet-proxy': kubeletProxyFlag,
    ...kubeFlags,
  }

  protected async report(): Promise<Report> {
    const { flags } = await this.parse(Doctor)
    const kube = { kubeconfig: flags.kubeconfig, context: flags.context, timeoutMs: timeoutOf(flags.timeout) }
    // A folder that was named must be there: a typing error must not pass for a clean audit.
    const inFolder = flags.dir !== '.' || existsSync(CONFIG)
    const diagnosis = await (inFolder
      ? withContext(
          { ...flags, 'dry-run': true },
          (context) => doctor(kube, context.progress, context.connections.probe, context),
          {
            askCluster: false,
          },
        )
      : withoutFolder(kube, flags))
    return doctorReport(diagnosis, flags.verbose === true)
  }
}

async function withoutFolder(kube: KubeOptions, flags: ProxyFlags): Promise<Diagnosis> {
  const progress = await ProgressDisplay.open(false)
  try {
    const proxies = new ProxyDialer(new PromptClock(terminalPrompter((ask) => progress.aside(ask))))
    const choice = proxyChoice(flags, 'kubelet-proxy')
    return await doctor(kube, progress, new DirectKubeletProbe(choice, proxies, kube.timeoutMs))
  } finally {
    progress.close()
  }
}
