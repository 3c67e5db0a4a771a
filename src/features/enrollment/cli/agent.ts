import { resolve } from 'node:path'
import { Flags, type Interfaces } from '@oclif/core'
import type { Report } from '../../../core/cli/command.js'
import { dryRunFlag, parseCountFlag, parseDurationFlag, repeatableFlag, textFlag } from '../../../core/cli/flags.js'
import { ProgressDisplay } from '../../../core/cli/progress.js'
import { runReport } from '../../../core/cli/results.js'
import { connectionFlags, renewFlags, settleFlag, settleOf, timeoutOf } from '../../../core/cli/run-flags.js'
import { parseFolder, parseLine } from '../../../core/folder/config/values.js'
import type { NodeResult } from '../../../core/rollout/result.js'
import { DAY } from '../../../lib/duration.js'
import { CertletError } from '../../../lib/errors.js'
import type { AgentOptions } from '../agent/agent.js'
import { parseServer } from '../agent/client.js'
import type { Overrides } from '../agent/renew.js'
import { DEFAULT_STATE_DIR, StateFile } from '../agent/state.js'
import { parsePin, readCaFiles } from '../agent/trust.js'

const setting = (summary: string, helpValue: string) => textFlag(summary, helpValue, 'NODE')

export const agentFlags = {
  server: textFlag("The enrollment service's URL.", 'URL'),
  'ca-file': repeatableFlag('Verify the service with this kubelet CA. Repeatable.', 'FILE'),
  'ca-pin': repeatableFlag("Like --ca-file, by the digest of the CA's public key. Repeatable.", 'sha256:HEX', 'TRUST'),
  'tls-ca-file': repeatableFlag('The CA of a service that runs with --tls-cert. Repeatable.', 'FILE', 'TRUST'),
  'pki-dir': setting("The kubelet's --cert-dir. Default: as enrolled, or /var/lib/kubelet/pki.", 'FOLDER'),
  'api-server-pki-dir': setting(
    "A control plane's certificates folder. Default: as enrolled, or /etc/kubernetes/pki.",
    'FOLDER',
  ),
  'kubelet-port': setting("The kubelet's port. Default: as enrolled, or 10250.", 'PORT'),
  'restart-command': setting(
    'What restarts the kubelet. Default: as enrolled, or "systemctl restart kubelet".',
    'COMMAND',
  ),
  'state-dir': Flags.string({
    summary: 'Where the agent keeps its state.',
    helpGroup: 'ADVANCED',
    default: DEFAULT_STATE_DIR,
    helpValue: 'FOLDER',
  }),
  'wait-timeout': Flags.string({
    summary: 'How long to wait for a service that is down or busy.',
    helpGroup: 'ADVANCED',
    default: '10m',
    helpValue: 'TIME',
  }),
  'no-restart': renewFlags['no-restart'],
  force: Flags.boolean({
    summary: 'Restart a half-upgraded kubelet, and reload systemd even on a node with GPUs.',
    exclusive: ['no-restart'],
    helpGroup: 'ADVANCED',
  }),
  'replace-ca': renewFlags['replace-ca'],
  verbose: renewFlags.verbose,
  settle: settleFlag,
  timeout: connectionFlags.timeout,
  'dry-run': dryRunFlag,
}
type AgentFlags = Omit<Interfaces.InferredFlags<typeof agentFlags>, 'json'>

export function agentOverrides(flags: AgentFlags): Overrides {
  const { 'ca-file': cas = [], 'ca-pin': pins = [], 'tls-ca-file': tlsCas = [] } = flags
  const { 'pki-dir': pki, 'api-server-pki-dir': apiPki, 'kubelet-port': port, 'restart-command': restart } = flags
  return {
    server: flags.server === undefined ? undefined : parseServer(flags.server),
    trust: [cas, pins, tlsCas].some(({ length }) => length > 0)
      ? { cas: readCaFiles(cas), pins: pins.map(parsePin), tlsCas: readCaFiles(tlsCas) }
      : undefined,
    settings: {
      ...(pki !== undefined && { pkiDir: parseFolder(pki, '--pki-dir') }),
      ...(apiPki !== undefined && { apiServerPkiDir: parseFolder(apiPki, '--api-server-pki-dir') }),
      ...(port !== undefined && { kubeletPort: parseCountFlag('kubelet-port', port, 1, 65_535) }),
      ...(restart !== undefined && { restartCommand: parseLine(restart, '--restart-command') }),
    },
  }
}

/** Runs the agent, and reports its node as `certs rotate` would. */
export async function withAgent(
  flags: AgentFlags,
  work: (options: AgentOptions) => Promise<NodeResult>,
): Promise<Report> {
  const options = {
    file: new StateFile(resolve(flags['state-dir'])),
    restart: !flags['no-restart'],
    force: flags.force === true,
    replaceCa: flags['replace-ca'] === true,
    dryRun: flags['dry-run'] === true,
    timeoutMs: timeoutOf(flags.timeout),
    waitMs: parseDurationFlag('wait-timeout', flags['wait-timeout'], { min: 0, max: DAY }),
    settleMs: settleOf(flags.settle),
  }
  const progress = await ProgressDisplay.open(flags.verbose === true)
  try {
    const found = await work({ ...options, progress })
    const result = { ...found, error: found.error && withAgentHint(found.error) }
    progress.finish(result.name, result)
    const report = runReport({ nodes: [result], stopped: undefined, resumable: false }, options.dryRun)
    return options.dryRun ? report : { ...report, text: '' }
  } finally {
    progress.close()
  }
}

/** The shared install code writes its hints for an operator in a cluster folder. An agent has only flags. */
function withAgentHint(error: CertletError): CertletError {
  const hint = error.hint
    .replace('Set restartCommand in certlet.yaml', 'Set --restart-command')
    .replace('that restartCommand', 'that --restart-command')
    .replace(/, or as \w+ in certlet\.yaml/, '')
    .replace(/^Log in as root.*--sudo\./, 'Run the agent as root.')
  return new CertletError(error.code, error.message, hint, { cause: error })
}
