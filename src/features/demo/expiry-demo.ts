// The demo's first part: a cluster whose certificates have expired, and its repair.
import { spawnSync } from 'node:child_process'
import { once } from 'node:events'
import { get } from 'node:https'
import { json } from 'node:stream/consumers'
import { codeOf, messageOf } from '../../lib/errors.js'
import { listAt, textAt } from '../../lib/kube/json.js'
import { isReady } from '../../lib/kube/nodes.js'
import type { KubeadmCluster } from './kubeadm/cluster.js'
import type { Member } from './kubeadm/member.js'
import { requireAll, type Transcript } from './transcript.js'

interface NodeState {
  name: string
  ready: boolean
}

/** A control plane's scripts use these as Linux has them, and here they run on this machine. */
const NODE_TOOLS = 'timeout 10 openssl version && date -u -d "2000-01-01 00:00:00"'

export async function showExpiry(transcript: Transcript, cluster: KubeadmCluster): Promise<NodeState[]> {
  if (spawnSync('/bin/sh', ['-c', NODE_TOOLS], { stdio: 'ignore' }).status !== 0) {
    transcript.print("\nThe repair of an expired cluster is left out: it needs openssl, and Linux's timeout and date.")
    return []
  }
  const [controlPlane] = cluster.members as [Member]
  const target = ['--control-plane', controlPlane.name]

  transcript.step("A year has passed. kubeadm's certificates have expired, and the cluster is down")
  await cluster.expire()
  requireAll(await showNodes(transcript, controlPlane), () => false, 'was listed by an expired API server')
  await transcript.certlet(['cluster', 'status', ...target], 1)

  transcript.step('One command brings it back. It needs only a login to a control plane')
  await transcript.certlet(['cluster', 'renew', ...target])

  transcript.step('The API answers to the new admin.conf, and every Node is Ready')
  const nodes = await showNodes(transcript, controlPlane)
  const isBack = ({ name }: Member) => nodes.some((node) => node.name === name && node.ready)
  requireAll(cluster.members, isBack, 'is not Ready after the repair')
  return nodes
}

async function showNodes(transcript: Transcript, controlPlane: Member): Promise<NodeState[]> {
  try {
    const nodes = await listNodes(controlPlane)
    for (const { name, ready } of nodes) transcript.result(ready, `${name}  ${ready ? 'Ready' : 'NotReady'}`)
    return nodes
  } catch (error) {
    transcript.result(false, `listing the Nodes failed: ${codeOf(error) ?? messageOf(error)}`)
    return []
  }
}

/** Uses Node's own HTTPS client, so that certlet does not judge itself. */
async function listNodes({ endpoint, files, cas }: Member): Promise<NodeState[]> {
  const options = { ...files.readLeaf('admin.conf'), ca: cas.ca.certificate.pem, agent: false }
  const [response] = await once(get(`${endpoint}/api/v1/nodes`, options), 'response')
  const items = listAt(await json(response), 'items')
  return items.map((item) => ({ name: textAt(item, 'metadata', 'name') ?? '', ready: isReady(item) }))
}
