import type { NodeSettings } from '../../../core/folder/model.js'
import { samePath } from '../../../core/node/guards.js'
import { CertletError } from '../../../lib/errors.js'
import { listed, plural, printable } from '../../../lib/text.js'
import type { ForeignSetting, ProxyFacts, UnitFacts } from './facts.js'
import { type DesiredProxy, FORMAT } from './files.js'

export function refuseNewerFormat({ files }: ProxyFacts): void {
  for (const [path, { format }] of files) {
    if (format <= FORMAT) continue
    const message = `${path} has format ${format}, from a newer certlet`
    throw new CertletError('newer-format', message, 'Upgrade certlet on this machine.')
  }
}

/** Set if certlet cannot give this node's units a proxy at all. */
export function unmanageableError({ hasSystemd, units, kubelet }: ProxyFacts): CertletError | undefined {
  const { distribution } = kubelet
  if (distribution) {
    const message = `${distribution} runs this node's kubelet and runtime itself, so they would not get the proxy`
    const hint = `Set it in ${distribution}'s own files, and leave the node out.`
    return new CertletError('managed-by-distribution', message, hint)
  }
  if (!hasSystemd) {
    const hint = "Set the proxy in the files of this node's own init system, and leave the node out of proxy apply."
    return new CertletError('no-systemd', 'the node has no systemd, through which certlet sets a proxy', hint)
  }
  if (units.some(({ exists }) => exists)) return undefined
  const message = 'the node has no unit named containerd, crio, docker or kubelet'
  return new CertletError('no-units', message, 'Install them first.')
}

/** Someone else's SSL_CERT_DIR is a conflict only if certlet sets one too. */
export const conflictsOf = ({ foreignSettings }: UnitFacts, desired: DesiredProxy): ForeignSetting[] =>
  foreignSettings.filter(({ sets }) => sets === 'proxy' || desired.ca)

/** Refuses the conflicts with other people's files that --force does not override. */
export function refuseConflicts(facts: ProxyFacts, desired: DesiredProxy, writes: readonly string[]): void {
  const foreign = writes.find((path) => facts.files.get(path)?.owner === 'other')
  if (foreign) {
    const hint = 'Move that file away: certlet overwrites only its own, even with --force.'
    throw new CertletError('foreign-file', `${foreign} was not written by certlet`, hint)
  }
  for (const one of facts.units) {
    const winner = conflictsOf(one, desired).find(({ wins }) => wins)
    if (!winner) continue
    const message = `${winner.file} would override certlet's proxy setting for ${one.unit}`
    throw new CertletError('foreign-proxy', message, 'Take the setting out of that file; --force does not override it.')
  }
}

export function foreignSettingRisks({ units }: ProxyFacts, desired: DesiredProxy): CertletError[] {
  return units.flatMap((one) => {
    const conflicts = conflictsOf(one, desired)
    if (conflicts.length === 0) return []
    const files = [...new Set(conflicts.map(({ file }) => file))]
    const what = conflicts.some(({ sets }) => sets === 'proxy') ? 'a proxy' : 'SSL_CERT_DIR'
    const hint = "Take it out of there, or pass --force: the file stays as it is, and certlet's setting wins."
    return [new CertletError('foreign-proxy', `${one.unit} is also given ${what} by ${listed(files)}`, hint)]
  })
}

/** The side effects that restarting these units could have. */
export function restartRisks(facts: ProxyFacts, restarts: readonly string[]): CertletError[] {
  return facts.units
    .filter(({ unit }) => restarts.includes(unit))
    .flatMap((one) => [containerLoss(facts, one, restarts), halfDoneUpgrade(facts, one)])
    .filter((risk) => risk !== undefined)
}

/** The side effects that a daemon-reload could have. A node that has not joined has no pods to harm. */
export function reloadRisks({ gpu, units, listener, apiEndpoint, docker }: ProxyFacts): CertletError[] {
  if (gpu === undefined || !units.some(({ pid }) => pid > 0)) return []
  if (!listener && apiEndpoint === undefined && !docker.containers) return []
  const message = `systemctl daemon-reload can detach GPUs from running pods, and the node has ${printable(gpu)}`
  return [new CertletError('reload-detaches-gpus', message, 'Drain the node, and pass --force.')]
}

function containerLoss({ docker }: ProxyFacts, one: UnitFacts, restarts: readonly string[]): CertletError | undefined {
  const { unit, killMode } = one
  const leader = restarts.find((other) => one.restartsWith.includes(other))
  const restart = leader ? `restarting ${leader} restarts ${unit}, which` : `restarting ${unit}`
  const risk = (cause: string, fix: string): CertletError =>
    new CertletError('restart-kills-containers', `${restart} ${cause}`, `${fix} Or drain the node, and pass --force.`)
  // CRI-O's containers live in scopes of their own.
  if (unit !== 'containerd' && (unit !== 'docker' || docker.containers === 0)) return undefined
  if (unit === 'docker' && !docker.liveRestore) {
    return risk(
      `would stop ${docker.containers ? plural(docker.containers, 'container') : 'its containers'}: live-restore is off`,
      'Set "live-restore": true in /etc/docker/daemon.json, then reload docker, then restart it.',
    )
  }
  if (killMode === 'process' || killMode === 'none') return undefined
  return risk(
    `would kill its containers: its KillMode is ${killMode || 'unknown'}`,
    `Set KillMode=process in its unit, run systemctl daemon-reload, then restart ${unit}.`,
  )
}

function halfDoneUpgrade({ kubelet }: ProxyFacts, { unit, newerThanProcess }: UnitFacts): CertletError | undefined {
  const newer = (unit === 'kubelet' ? kubelet.newerThanProcess : undefined) ?? newerThanProcess
  if (newer === undefined) return undefined
  const message = `${printable(newer)} changed after ${unit} started, so an upgrade may be half done`
  return new CertletError('upgrade-half-done', message, `Finish it and restart ${unit}, or pass --force.`)
}

/** Whether the kubelet reads its serving certificate from pkiDir. */
export function readsPair({ kubelet }: ProxyFacts, { pkiDir }: NodeSettings): boolean {
  const file = kubelet.certFile ?? `${kubelet.certDir ?? pkiDir}/kubelet.crt`
  return !kubelet.serverTlsBootstrap && samePath(file, `${pkiDir}/kubelet.crt`)
}

/** Such a kubelet would not start again, even after a revert. */
export function refuseBrokenPair(facts: ProxyFacts, settings: NodeSettings): void {
  if (!facts.listener || !readsPair(facts, settings) || !facts.installed.broken) return
  const message = `the kubelet would not start again: ${settings.pkiDir} holds no certificate with its key`
  throw new CertletError('broken-pair', message, 'First run: certlet certs rotate NAME')
}
