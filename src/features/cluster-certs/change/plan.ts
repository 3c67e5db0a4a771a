// Decides what a change restarts, and refuses one whose restart would not come back.

import type { Facts } from '../../../core/node/facts.js'
import { halfDoneUpgrade, refuseHalfDoneUpgrade, refuseUnrestartable } from '../../../core/node/guards.js'
import { mustRun, READ_THE_LOG } from '../../../core/node/last-restart.js'
import { CertletError } from '../../../lib/errors.js'
import { replacedEndsInUse } from '../files/ca-differences.js'
import { storageAfter } from '../files/kubelet-login.js'
import { withCaEdits } from '../files/with-ca-edits.js'
import { isUnusable } from '../inventory/judge.js'
import { certificateFileOf, componentOf, leafOf } from '../lookup.js'
import type { CaEdit, ComponentName, Leaf, LeafName, NodePki, Replacement } from '../model.js'
import { restartsForCas } from './ca-restarts.js'
import { isStaticPod } from './components.js'

/** For a run that nobody watches. It restarts neither the cluster's only API server nor its only etcd member. */
export interface Unattended {
  hasOtherApiServer: boolean
}

export interface RestartChoices {
  caEdits?: readonly CaEdit[] | undefined
  unattended?: Unattended | undefined
  /** For the loopback certificate, which the API server makes at its start. */
  restartApiServer?: boolean | undefined
  /** Restart the kubelet even in a half-done upgrade. */
  force?: boolean | undefined
}

export interface Activation {
  /** Those that are replaced or stale. */
  leaves: LeafName[]
  /** In their order. The kubelet replaces a controller manager whose manifest changes, and that counts too. */
  restarts: ComponentName[]
  /** Whether the kubelet may be restarted to end the back-off of a static pod. */
  mayRestartKubelet: boolean
  /** Something is expired or down, so what failed before the change is waited for too. */
  isRepair: boolean
}

/** A replacement that need not be issued yet. */
type Order = Pick<Replacement, 'leaf'>

/** They read their login at their start only. */
const READ_ONCE: readonly ComponentName[] = ['kube-scheduler', 'kube-controller-manager']

/** Each needs those before it. */
const RESTART_ORDER: readonly ComponentName[] = ['etcd', 'kube-apiserver', ...READ_ONCE]

/** Leaves that share their files have one replacement. */
const replacementOf = <Item extends Order>(leaf: Leaf, replacements: readonly Item[]): Item | undefined =>
  replacements.find((replacement) => certificateFileOf(replacement.leaf) === certificateFileOf(leaf))

/** The node as it will be. */
export function withReplacements(pki: NodePki, replacements: readonly Replacement[]): NodePki {
  const leaves = pki.leaves.map((leaf) => {
    const replacement = replacementOf(leaf, replacements)
    return replacement ? { ...leaf, chain: replacement.chain, storage: storageAfter(pki, leaf) } : leaf
  })
  return { ...pki, leaves }
}

export function planActivation(pki: NodePki, replacements: readonly Order[], choices: RestartChoices): Activation {
  const now = new Date(Date.now() + pki.facts.clockSkewMs)
  const { caEdits = [] } = choices
  // Its peers refuse a leaf once they have dropped its CA.
  const isRefused = (leaf: Leaf) => isUnusable(pki, leaf, now) || isUnusable(withCaEdits(pki, caEdits), leaf, now)
  const leaves = pki.leaves.filter((leaf) => leaf.isStale || replacementOf(leaf, replacements))
  const login = leafOf(pki, 'kubelet.conf')
  const isLoginNew = login !== undefined && replacementOf(login, replacements) !== undefined
  const repairsLogin = isLoginNew && isUnusable(pki, login, now)
  const facts = isLoginNew ? withWorkingLogin(pki.facts) : pki.facts
  // A kubelet that is down with a valid login was stopped on purpose.
  const runsKubelet = mustRun(facts) || repairsLogin

  const wanted = wantedRestarts(pki, leaves, choices)
  const restarts = RESTART_ORDER.filter((name) => wanted.includes(name) && componentOf(pki, name))
  const pods = pki.components.filter(isStaticPod)
  const isPodDown = pods.some(({ pid }) => pid === undefined)
  if (!runsKubelet && (isPodDown || pods.some(({ name }) => restarts.includes(name)))) throw kubeletIsStopped()
  if (runsKubelet && (wanted.includes('kubelet') || (login && leaves.includes(login)))) {
    refuseUnrestartable(facts)
    refuseBrokenPair(facts)
    // A kubelet whose login is refused is of no use as it runs.
    if (!choices.force && !(login && isRefused(login))) refuseHalfDoneUpgrade(facts)
    restarts.push('kubelet')
  }
  return {
    leaves: leaves.map(({ name }) => name),
    restarts,
    mayRestartKubelet: restarts.includes('kubelet') || (runsKubelet && wouldRestartCleanly(facts, choices)),
    isRepair: isPodDown || leaves.some(isRefused) || replacedEndsInUse(caEdits).some((end) => end < now),
  }
}

function wantedRestarts(pki: NodePki, leaves: readonly Leaf[], choices: RestartChoices): ComponentName[] {
  const forCas = restartsForCas(pki, choices.caEdits ?? [])
  const interruptsApi = forCas.includes('etcd') || forCas.includes('kube-apiserver')
  if (interruptsApi && choices.unattended?.hasOtherApiServer === false) throw outageNeeded()
  return [
    ...READ_ONCE.filter((name) => leaves.some(({ usedBy }) => usedBy === name)),
    ...(choices.restartApiServer ? (['kube-apiserver'] as const) : []),
    ...forCas,
  ]
}

function withWorkingLogin(facts: Facts): Facts {
  return { ...facts, kubelet: { ...facts.kubelet, startProblem: facts.kubelet.startProblemBesidesLogin } }
}

function wouldRestartCleanly(facts: Facts, { force }: RestartChoices): boolean {
  return !facts.kubelet.startProblem && !hasBrokenPair(facts) && (force || !halfDoneUpgrade(facts))
}

/** With neither file, a kubelet signs a pair of its own. */
function hasBrokenPair({ installed, kubelet }: Facts): boolean {
  return installed.broken && installed.chain.length > 0 && !kubelet.serverTlsBootstrap && !kubelet.certFile
}

function refuseBrokenPair(facts: Facts): void {
  if (!facts.listener || !hasBrokenPair(facts)) return
  throw new CertletError(
    'kubelet-would-not-start',
    'the kubelet would not come back from a restart: kubelet.key is not the key of kubelet.crt',
    'Delete both files, and the kubelet signs a pair of its own; or run: certlet certs rotate NAME. Then run this again.',
  )
}

function kubeletIsStopped(): CertletError {
  const hint = `Start it with: systemctl start kubelet. Then run this again. ${READ_THE_LOG}`
  return new CertletError('kubelet-down', 'the kubelet is not running, so nothing would start the static pods', hint)
}

function outageNeeded(): CertletError {
  const cause = "its CAs are out of date, and the restarts that load them would take the cluster's API down"
  return new CertletError(
    'restart-needed',
    cause,
    'Choose a time for up to a minute without the API, and run: certlet cluster renew --if-needed',
  )
}
