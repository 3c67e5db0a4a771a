import { resolve } from 'node:path'
import { Flags, type Interfaces } from '@oclif/core'
import type { Report } from '../../../core/cli/command.js'
import { dryRunFlag, parseCountFlag, parseDurationFlag } from '../../../core/cli/flags.js'
import { ProgressDisplay } from '../../../core/cli/progress.js'
import { runReport } from '../../../core/cli/results.js'
import { connectionFlags, renewFlags, settleFlag, timeoutOf } from '../../../core/cli/run-flags.js'
import { parseFolder, parseLine } from '../../../core/folder/config/values.js'
import type { NodeResult } from '../../../core/rollout/result.js'
import { DAY } from '../../../lib/duration.js'
import { CertletError } from '../../../lib/errors.js'
import type { AgentOptions } from '../agent/agent.js'
import { parseServer } from '../agent/client.js'
import type { Given } from '../agent/renew.js'
import { DEFAULT_STATE_DIR, StateFile } from '../agent/state.js'
import { parsePin, readCaFiles } from '../agent/trust.js'

export const repeatable = (summary: string, helpValue: string, helpGroup: string) =>
  Flags.string({ summary, helpValue, helpGroup, multiple: true, multipleNonGreedy: true })

const setting = (summary: string, helpValue: string) => Flags.string({ summary, helpValue, helpGroup: 'NODE' })

export const agentFlags = {
  server: Flags.string({ summary: 'The enrollment service.', helpValue: 'URL', helpGroup: 'TRUST' }),
  'ca-file': repeatable('The kubelet CA, which vouches for the service. Repeatable.', 'FILE', 'TRUST'),
  'ca-pin': repeatable("The same, by the digest of the CA's public key. Repeatable.", 'sha256:HEX', 'TRUST'),
  'tls-ca-file': repeatable('The CA of a service whose certificate is from elsewhere. Repeatable.', 'FILE', 'TRUST'),
  'pki-dir': setting("The kubelet's --cert-dir; /var/lib/kubelet/pki at first.", 'FOLDER'),
  'api-server-pki-dir': setting("A control plane's certificates folder; /etc/kubernetes/pki at first.", 'FOLDER'),
  'kubelet-port': setting("The kubelet's port; 10250 at first.", 'PORT'),
  'restart-command': setting('What restarts the kubelet; "systemctl restart kubelet" at first.', 'COMMAND'),
  'state-dir': Flags.string({
    summary: 'Where the agent keeps its file.',
    default: DEFAULT_STATE_DIR,
    helpValue: 'FOLDER',
  }),
  'wait-timeout': Flags.string({
    summary: 'How long to wait for a service that is not up, or is busy.',
    default: '10m',
    helpValue: 'TIME',
  }),
  'no-restart': renewFlags['no-restart'],
  force: renewFlags.force,
  'replace-ca': renewFlags['replace-ca'],
  verbose: renewFlags.verbose,
  settle: settleFlag,
  timeout: connectionFlags.timeout,
  'dry-run': dryRunFlag,
}
type AgentFlags = Omit<Interfaces.InferredFlags<typeof agentFlags>, 'json'>

export function givenToAgent(flags: AgentFlags): Given {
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
    readOnly: flags['dry-run'] === true,
    timeoutMs: timeoutOf(flags.timeout),
    waitMs: parseDurationFlag('wait-timeout', flags['wait-timeout'], { min: 0, max: DAY }),
    settleMs: parseDurationFlag('settle', flags.settle, { min: 0, max: DAY }),
  }
  const progress = await ProgressDisplay.open(flags.verbose === true)
  try {
    const found = await work({ ...options, progress })
    const result = { ...found, error: found.error && forNode(found.error) }
    progress.finish(result.name, result)
    const report = runReport({ nodes: [result], stopped: undefined, resumable: false }, options.readOnly)
    return options.readOnly ? report : { ...report, text: '' }
  } finally {
    progress.close()
  }
}

/** The install path's hints are written for an operator in a cluster folder. */
function forNode(error: CertletError): CertletError {
  const hint = error.hint
    .replace('Set restartCommand in certlet.yaml', 'Set --restart-command')
    .replace('that restartCommand', 'that --restart-command')
    .replace(/, or as \w+ in certlet\.yaml/, '')
    .replace(/^Log in as root.*--sudo\./, 'Run the agent as root.')
  return new CertletError(error.code, error.message, hint, { cause: error })
}
