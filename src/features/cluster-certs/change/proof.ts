// What a node reports of its probes, as a proof or as an error.
import { CertletError } from '../../../lib/errors.js'
import { parseEndpoint } from '../../../lib/kube/cluster.js'
import { hostPort } from '../../../lib/net/dial.js'
import { listed, printable, shellWord, shorten } from '../../../lib/text.js'
import type { Endpoint } from '../../../lib/transport/transport.js'
import type { ComponentName } from '../model.js'
import { SHELL_NAMES } from './components.js'
import type { Probe } from './probe.js'
import { isVital } from './probes.js'

export interface Proof {
  restarted: ComponentName[]
  /** A sentence for each check that failed, but not because of the change: it had failed before too. */
  unproven: string[]
  /** Set if the new files are in place and stay, but the node does not work yet. Its code may be `no-quorum`. */
  error: CertletError | undefined
}

type Values = ReadonlyMap<string, string>

/** How certlet reached this node. The other control planes are likely reached the same way. */
type Login = Pick<Endpoint, 'user' | 'port'>

interface FailedProbe {
  probe: Probe
  why: string
}

export const READ_THE_LOGS = "Read the logs on that node: the static pods' in /var/log/pods, and journalctl -u kubelet."

export const wordsOf = (text: string | undefined): string[] => text?.split(' ').filter(Boolean) ?? []

export const componentsIn = (words: readonly string[]): ComponentName[] =>
  (Object.keys(SHELL_NAMES) as ComponentName[]).filter((name) => words.includes(SHELL_NAMES[name]))

const NEEDS_PROCESS = /^(healthy|replaced)_/

/** In the order of the probes. A process that is not running is reported once. */
function readFailures(text: string | undefined, probes: readonly Probe[]): FailedProbe[] {
  const entries = (text ?? '').split('\t').map((entry) => /^(\S*) ?(.*)/.exec(entry) ?? [])
  const reasons = new Map(entries.map(([, name, why = '']) => [name, why]))
  return probes
    .filter(({ name }) => reasons.has(name))
    .filter(({ name }) => !(NEEDS_PROCESS.test(name) && reasons.has(name.replace(NEEDS_PROCESS, 'running_'))))
    .map((probe) => ({ probe, why: printable(shorten(reasons.get(probe.name) ?? '')) }))
}

function describe({ probe, why }: FailedProbe): string {
  return probe.name.startsWith('running_') ? `${probe.what} is not running` : `${probe.what} failed (${why})`
}

export function readProof(values: Values, probes: readonly Probe[], login: Login): Proof {
  const failures = readFailures(values.get('failures_after'), probes)
  const required = wordsOf(values.get('required'))
  const proof = { restarted: componentsIn(wordsOf(values.get('restarted'))) }
  if (values.get('lacks_peers')) return { ...proof, unproven: [], error: noQuorum(values, login) }
  const unreloaded = wordsOf(values.get('not_reloaded')).filter((server) =>
    failures.some(({ probe }) => probe.name.startsWith(`serves_${server}`)),
  )
  if (unreloaded.length > 0) return { ...proof, unproven: [], error: restartNeeded(componentsIn(unreloaded)) }
  const isNeeded = ({ probe }: FailedProbe): boolean =>
    required.includes(probe.name) ||
    probe.name.startsWith('running_') ||
    (Boolean(values.get('is_repair')) && isVital(probe))
  const needed = failures.filter(isNeeded)
  if (needed.length > 0) return { ...proof, unproven: [], error: stillDown(needed) }
  const unproven = failures.map((one) => `${describe(one)}, and did so before too`)
  if (values.get('leaves_kubelet_stopped'))
    unproven.push('the kubelet is stopped, and will use its new login when it starts')
  return { ...proof, unproven, error: undefined }
}

/** The error for probes that passed before the change. */
export function notProven(values: Values, probes: readonly Probe[], when: 'before' | 'after'): CertletError {
  const required = wordsOf(values.get('required'))
  const failures = readFailures(values.get(`failures_${when}`), probes).filter(({ probe }) =>
    required.includes(probe.name),
  )
  const what = listed(failures.map(describe), 3) || 'a check failed'
  if (!values.get('etcd_not_restarted')) return new CertletError('not-proven', what, READ_THE_LOGS)
  return new CertletError(
    'not-proven',
    `${what}; etcd was not restarted, because its quorum could be lost`,
    "Bring etcd's other members back, then run this again.",
  )
}

export function notEnded(word: string): CertletError {
  const [name = 'a process'] = componentsIn([word])
  const hint = 'See why root may not end it there: AppArmor and SELinux log what they deny in dmesg or ausearch -m avc.'
  return new CertletError('restart-failed', `${name} could not be restarted`, hint)
}

function restartNeeded(servers: readonly ComponentName[]): CertletError {
  return new CertletError(
    'restart-needed',
    `${listed(servers)} did not load the new certificate, and a restart would take the cluster's API down`,
    'Choose a time for about 10 seconds without the API, and run: certlet cluster renew --if-needed',
  )
}

function noQuorum(values: Values, { user, port }: Login): CertletError {
  const peers = wordsOf(values.get('missing_peers')).flatMap(parseEndpoint)
  const hosts = peers.map(({ host }) => host)
  const flagFor = (host: string): string =>
    `--control-plane ${shellWord((user ? `${user}@` : '') + (port ? hostPort(host, port) : host))}`
  return new CertletError(
    'no-quorum',
    `etcd has no quorum without the members at ${listed(hosts)}, which are down or expired`,
    `Run this again, and name those control planes too: ${hosts.map(flagFor).join(' ')}`,
  )
}

function stillDown(failures: readonly FailedProbe[]): CertletError {
  const hint = `If a manifest was moved out of /etc/kubernetes/manifests, put it back. ${READ_THE_LOGS} Then run this again.`
  return new CertletError('still-down', listed(failures.map(describe), 3), hint)
}
