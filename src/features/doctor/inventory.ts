// The checks that need a cluster folder: its pin, its inventory, its secrets and its proxy settings.

import { relative } from 'node:path'
import { isNamed, refuseOtherCluster } from '../../core/context/cluster-api.js'
import type { Context } from '../../core/context/context.js'
import { findAliases } from '../../core/folder/aliases.js'
import { certificateFilesWithKey, holdsEncryptedKey } from '../../core/folder/ca-store.js'
import { readClusterRecord } from '../../core/folder/cluster-record.js'
import type { ClusterFolder } from '../../core/folder/folder.js'
import { secretFilesOf, withGitStatus } from '../../core/folder/git-guard.js'
import { whyCannotRenew } from '../../core/managers/cannot-renew.js'
import { neverHadCertificate } from '../../core/managers/certificate-manager.js'
import { loginCircuitBreaker } from '../../core/rollout/login-circuit-breaker.js'
import { clusterUid } from '../../lib/kube/cluster.js'
import { plural } from '../../lib/text.js'
import { describeSecrets, findLeftoverSecrets, type LeftoverSecrets } from '../nodes/index.js'
import { readProxyStatus } from '../proxy/index.js'
import { type Audit, type AuditResults, problemFor } from './audit.js'
import type { KubeletEndpoint } from './kubelet-probe.js'
import type { Kubelet } from './kubelet-verdicts.js'

const WHY_LEFT: Record<LeftoverSecrets['why'], string> = {
  forgotten: 'the folder has forgotten it',
  deleted: 'its entry was deleted from certlet.yaml',
  demoted: 'its entry does not call for that',
}

/** Whether the folder may be compared with this cluster. Throws only if its pin shows that this is another cluster. */
export async function checkPin(audit: Audit, context: Context): Promise<boolean> {
  const pinned = readClusterRecord(context.folder.dir)
  const what = "whether this is the folder's cluster"
  if (pinned) {
    const uid = await audit.attempt('pin', what, clusterUid(audit.client, {}))
    if (uid !== undefined) refuseOtherCluster(pinned, uid, audit.client)
    return true
  }
  if (isNamed(context.kube) || context.folder.nodes.length === 0) return true
  const proven = await audit.attempt('pin', `${what}, which --context would say,`, context.cluster.connect())
  context.cluster.close()
  return proven !== undefined
}

/** Gives each endpoint the folder's entry for its Node, found by name or else by address. */
export function attachEntries(endpoints: readonly KubeletEndpoint[], folder: ClusterFolder): void {
  const nodes = endpoints.flatMap(({ node }) => node ?? [])
  const aliases = findAliases(folder.nodes, nodes, (spec) => folder.addressesOf(spec))
  for (const endpoint of endpoints) {
    const { node } = endpoint
    endpoint.spec = node && (folder.find(node.name) ?? aliases.get(node.name))
  }
}

/** Compares the folder with the cluster. A Node that a signer serves, such as an autoscaled one, need not be recorded. */
export function checkInventory(audit: Audit, context: Context, kubelets: Kubelet[], bySigner: Set<Kubelet>): void {
  const { folder } = context
  const present = new Set(kubelets.map(({ spec }) => spec))
  const absent = folder.nodes.filter((spec) => !present.has(spec))
  const unrecorded = kubelets.filter(({ node, spec }) => node && !node.windows && !spec)
  for (const kubelet of unrecorded) {
    if (!bySigner.has(kubelet)) audit.report('node-not-recorded', kubelet.name)
    else if (kubelet.served)
      audit.note('inventory', 'ok', 'the signer serves Nodes that this folder lacks', kubelet.name)
  }
  for (const spec of absent) {
    if (!neverHadCertificate(spec, folder.state.get(spec.name))) audit.report('node-not-in-cluster', spec.name)
    else audit.note('inventory', 'advice', 'nodes have yet to enroll and join', spec.name)
  }
  for (const { name, spec } of kubelets) {
    const obstacle = spec && whyCannotRenew(context, spec, name)
    if (obstacle) audit.report(problemFor('cannot-renew', obstacle.remedy), spec.name, obstacle.detail)
  }
  if (unrecorded.length + absent.length === 0)
    audit.note('inventory', 'ok', 'the folder and the cluster have the same nodes')
}

/** Reads the folder alone. */
export function checkSecrets(audit: AuditResults, folder: ClusterFolder): void {
  for (const { holder, why } of findLeftoverSecrets(folder))
    audit.report('secret-left', holder.node.name, `${describeSecrets(holder)}; ${WHY_LEFT[why]}`)
  for (const { path, status } of withGitStatus(secretFilesOf(folder).map((path) => ({ path })))) {
    if ((status === 'tracked' || status === 'untracked') && !holdsEncryptedKey(path))
      audit.report('secret-in-git', relative(folder.dir, path), status)
  }
  const keyInCertificateFile = problemFor('secret-in-git', 'move the key out of that file')
  for (const path of certificateFilesWithKey(folder.dir))
    audit.report(keyInCertificateFile, relative(folder.dir, path), 'it holds a private key')
}

/** Logs in to every node if a proxy is set, and otherwise only to those that were given one. */
export async function checkProxyDrift(audit: Audit, context: Context): Promise<void> {
  const { settings, nodes, state } = context.folder
  const specs = settings.proxy ? nodes : nodes.filter(({ name }) => state.get(name).hasProxy)
  if (specs.length === 0) return
  const survey = await readProxyStatus(context, specs, context.kube, loginCircuitBreaker())
  if (survey.notCompared)
    audit.note('proxy', 'unchecked', `the proxy's credentials were not compared: ${survey.notCompared}`)
  for (const { name, status, drift, detail } of survey.nodes) {
    const reasons = drift.map(({ unit, reason }) => `${unit}: ${reason}`).join('; ')
    if (status === 'drift') audit.report(settings.proxy ? 'proxy-drift' : 'proxy-leftover', name, reasons)
    if (detail) audit.note('proxy', 'unchecked', 'the proxy settings of nodes could not be checked', name, detail)
  }
  const matching = survey.nodes.filter(({ status }) => status === 'ok').length
  if (settings.proxy && matching > 0)
    audit.note('proxy', 'ok', `the proxy settings are as wanted on ${plural(matching, 'node')}`)
}
