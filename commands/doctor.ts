import { existsSync } from 'node:fs'
import { Flags } from '@oclif/core'
import { CertletCommand, type Report } from '../src/core/cli/command.js'
import { givenLogin } from '../src/core/cli/login-flags.js'
import { ProgressDisplay } from '../src/core/cli/progress.js'
import { terminalPrompter } from '../src/core/cli/prompt.js'
import { kubeletProxyFlag, type ProxyFlags, proxyChoice } from '../src/core/cli/proxy-flags.js'
import { timeoutOf } from '../src/core/cli/run-flags.js'
import { withContext } from '../src/core/cli/with-context.js'
import type { KubeOptions } from '../src/core/context/cluster-api.js'
import { DirectKubeletProbe } from '../src/core/context/direct-probe.js'
import { CONFIG } from '../src/core/folder/config/config-file.js'
import {
  accessFlagsOf,
  type ClusterContext,
  type ClusterFlags,
  clusterFlags,
  withCluster,
} from '../src/features/cluster-certs/index.js'
import { type Diagnosis, doctor, doctorReport } from '../src/features/doctor/index.js'
import { PromptClock } from '../src/lib/transport/prompt-clock.js'
import { ProxyDialer } from '../src/lib/transport/proxy.js'

export default class Doctor extends CertletCommand {
  static override summary = "Audit a cluster's TLS, from a kubeconfig alone or with logins to its nodes."
  static override description =
    'Shows what each kubelet serves, and whether the API server and metrics-server verify it. With --control-plane ' +
    'or in a cluster folder it also checks all that cluster status lists, even with the API down. A folder adds the ' +
    "inventory and the nodes' proxy. Changes nothing. " +
    'Exits 1 on findings, or if anything could not be checked.'
  static override examples = [
    '<%= config.bin %> doctor',
    '<%= config.bin %> doctor --context prod --json',
    '<%= config.bin %> doctor --control-plane ops@cp-1',
    '<%= config.bin %> doctor --dir clusters/prod --verbose',
  ]
  static override flags = {
    verbose: Flags.boolean({ char: 'v', summary: 'List every node and file, however many there are.' }),
    ...clusterFlags,
    'kubelet-proxy': kubeletProxyFlag,
  }

  protected async report(): Promise<Report> {
    const { flags } = await this.parse(Doctor)
    return doctorReport(await diagnose({ ...flags, 'dry-run': true }), flags.verbose === true)
  }
}

function diagnose(flags: ClusterFlags): Promise<Diagnosis> {
  const kube = { kubeconfig: flags.kubeconfig, context: flags.context, timeoutMs: timeoutOf(flags.timeout) }
  const withLogins = (context: ClusterContext) => doctor(kube, context.progress, context.connections.probe, context)
  if (flags['control-plane'] || Object.keys(givenLogin(flags)).length > 0) return withCluster(flags, withLogins)
  // A folder that was named must be there: a typing error must not pass for a clean audit.
  if (flags.dir === '.' && !existsSync(CONFIG)) return withoutLogins(kube, flags)
  const accessFlags = accessFlagsOf(flags)
  return withContext(flags, (context) => withLogins({ ...context, accessFlags }), { askCluster: false })
}

async function withoutLogins(kube: KubeOptions, flags: ProxyFlags): Promise<Diagnosis> {
  const progress = await ProgressDisplay.open(false)
  try {
    const proxies = new ProxyDialer(new PromptClock(terminalPrompter((ask) => progress.aside(ask))))
    const choice = proxyChoice(flags, 'kubelet-proxy')
    return await doctor(kube, progress, new DirectKubeletProbe(choice, proxies, kube.timeoutMs))
  } finally {
    progress.close()
  }
}
