import { Flags, type Interfaces } from '@oclif/core'
import { DAY, HOUR, SECOND } from '../../lib/duration.js'
import { InputError } from '../../lib/errors.js'
import type { InfraCluster } from '../../lib/transport/transport.js'
import type { PodChoice } from '../context/pod-cluster.js'
import { parseImage, parseRole } from '../folder/config/values.js'
import type { RenewOptions } from '../node/restart-options.js'
import type { PlanOptions } from '../rollout/plan.js'
import type { RolloutOptions } from '../rollout/roll-out.js'
import { MAX_WINDOW, type WindowSize } from '../rollout/window.js'
import { caKeyFileFlag, connectionFlag, parseCountFlag, parseDurationFlag } from './flags.js'
import { sshProxyFlag } from './proxy-flags.js'

/** For every command that reaches a node. */
export const connectionFlags = {
  timeout: connectionFlag({ summary: 'The longest wait for one step on one node.', default: '30s', helpValue: 'TIME' }),
  'accept-new-host-key': Flags.boolean({
    summary: 'Trust a host that known_hosts does not list. A changed key is still refused.',
    helpGroup: 'CONNECTION',
  }),
  'ssh-proxy': sshProxyFlag,
  image: connectionFlag({
    summary: "For nodes reached via pod: the pods' image, if not the cluster's sandbox image.",
    helpValue: 'IMAGE',
  }),
  'infra-kubeconfig': connectionFlag({
    summary: 'For nodes reached via kubevirt: the kubeconfig of the cluster that runs their virtual machines.',
    env: 'CERTLET_INFRA_KUBECONFIG',
    helpValue: 'FILE',
  }),
  'infra-context': connectionFlag({
    summary: 'A context of --infra-kubeconfig, if not its current one.',
    env: 'CERTLET_INFRA_CONTEXT',
    helpValue: 'NAME',
  }),
}

/** For a command that works on a folder's entries. */
export const folderConnectionFlags = {
  via: Flags.option({ options: ['pod'] as const })({
    summary: 'Reach every node by a pod in this run, whatever certlet.yaml says.',
    helpGroup: 'CONNECTION',
  }),
  ...connectionFlags,
}

export const podsOf = ({ image }: { image?: string | undefined }): PodChoice => ({
  image: image === undefined ? undefined : parseImage(image, '--image'),
})

export type InfraFlags = { [name in 'infra-kubeconfig' | 'infra-context']?: string | undefined }

export function infraOf(flags: InfraFlags): InfraCluster {
  return { kubeconfig: flags['infra-kubeconfig'], context: flags['infra-context'] }
}

export const timeoutOf = (text: string): number => parseDurationFlag('timeout', text, { min: SECOND, max: HOUR })

export const roleFlag = Flags.string({
  summary: 'Only nodes of this role: worker or control-plane.',
  helpValue: 'ROLE',
})

/** Unless `all` is allowed, a command needs names, a role, or a run to resume. */
export function selectionOf(
  argv: readonly unknown[],
  flags: { role?: string | undefined; resume?: boolean },
  { all = true } = {},
): PlanOptions {
  const resume = flags.resume === true
  if (!all && argv.length === 0 && flags.role === undefined && !resume) {
    throw new InputError('usage', 'no node is named', "Name the nodes, or a pattern such as 'worker-*'.")
  }
  return { names: argv.map(String), role: flags.role === undefined ? undefined : parseRole(flags.role), resume }
}

const rolloutFlag = Flags.custom({ helpGroup: 'ROLLOUT' })

export const ROLLOUT_DEFAULTS = { settle: '15s', 'ready-timeout': '5m', 'max-unavailable': 'auto', 'max-failures': '1' }

export const settleFlag = rolloutFlag({
  summary: 'How long a restarted service must stay up, or the change is undone. 0 skips the wait.',
  default: ROLLOUT_DEFAULTS.settle,
  env: 'CERTLET_SETTLE',
  helpValue: 'TIME',
})

export const settleOf = (text: string): number => parseDurationFlag('settle', text, { min: 0, max: DAY })

export const rolloutFlags = {
  role: roleFlag,
  resume: Flags.boolean({
    summary: 'Continue the last unfinished run, and skip the nodes that it finished.',
    helpGroup: 'ROLLOUT',
  }),
  'ready-timeout': rolloutFlag({
    summary: "With a kubeconfig, how long to wait after --settle for a node's pods to be Ready again.",
    default: ROLLOUT_DEFAULTS['ready-timeout'],
    helpValue: 'TIME',
  }),
  'max-unavailable': rolloutFlag({
    summary: `How many nodes may change at once: a number or a percentage, at most ${MAX_WINDOW}. auto is 10%, and does not count a restarted kubelet whose pods stay Ready.`,
    default: ROLLOUT_DEFAULTS['max-unavailable'],
    helpValue: 'N|P%|auto',
  }),
  'max-failures': rolloutFlag({
    summary: 'Stop once the change has failed on more nodes than this. Unreachable nodes do not count.',
    default: ROLLOUT_DEFAULTS['max-failures'],
    helpValue: 'N',
  }),
  settle: settleFlag,
}

function windowSizeOf(text: string): WindowSize {
  if (text === 'auto') return { percent: 10, auto: true }
  if (text.endsWith('%')) return { percent: parseCountFlag('max-unavailable', text.slice(0, -1), 1, 100) }
  return { nodes: parseCountFlag('max-unavailable', text, 1, 1_000_000) }
}

export function rolloutOptions(flags: typeof ROLLOUT_DEFAULTS): RolloutOptions {
  return {
    maxUnavailable: windowSizeOf(flags['max-unavailable'].trim()),
    maxFailures: parseCountFlag('max-failures', flags['max-failures'], 0, 1_000_000),
    readyTimeoutMs: parseDurationFlag('ready-timeout', flags['ready-timeout'], { min: SECOND, max: DAY }),
    settleMs: settleOf(flags.settle),
  }
}

export const renewFlags = {
  'ca-key-file': caKeyFileFlag,
  'no-restart': Flags.boolean({ summary: 'Install the certificate, but do not restart the kubelet.' }),
  force: Flags.boolean({
    summary:
      'Restart a half-upgraded kubelet, skip clients that cannot be checked, and replace a certificate from another checkout.',
    helpGroup: 'ADVANCED',
    exclusive: ['no-restart'],
  }),
  'replace-ca': Flags.boolean({
    summary: "Take over a node that holds another kubelet CA; that CA's files are kept as a backup.",
    helpGroup: 'ADVANCED',
  }),
  verbose: Flags.boolean({ char: 'v', summary: 'Show the names in each certificate, and why others were left out.' }),
}

export function renewOptions(flags: Interfaces.InferredFlags<typeof renewFlags>): RenewOptions {
  return {
    caKeyFile: flags['ca-key-file'],
    restart: !flags['no-restart'],
    force: flags.force === true,
    replaceCa: flags['replace-ca'] === true,
  }
}
