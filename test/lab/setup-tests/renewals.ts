// Gives a cluster lifetimes of minutes, and watches what renews them.
import { setTimeout as sleep } from 'node:timers/promises'
import { eventually, type Host } from '../hosts.js'
import { kubectl, restartKubelet } from '../kubernetes.js'
import { KUBERNETES, PKI } from '../pki.js'

export const RENEWER = ['--namespace=certlet-renewer']

const LEAVES = `${PKI}/api*.crt ${PKI}/front-proxy-client.crt ${PKI}/etcd/[hps]*.crt ${KUBERNETES}/[acs]*.conf`

/** Sets kubeadm's certificateValidityPeriod. Its default is 8760h0m0s. */
export async function setValidityPeriod(period: string): Promise<void> {
  const map = ['--namespace=kube-system', 'configmap', 'kubeadm-config']
  const old = await kubectl('get', ...map, '--output=jsonpath={.data.ClusterConfiguration}')
  const ClusterConfiguration = old.replace(/^(certificateValidityPeriod:).*/m, `$1 ${period}`)
  await kubectl('patch', ...map, '--patch', JSON.stringify({ data: { ClusterConfiguration } }))
}

/** A kubelet that has no serving certificate asks for one. */
export async function askAgain(node: Host): Promise<void> {
  await node.sh('rm /var/lib/kubelet/pki/kubelet-server-*.pem')
  await restartKubelet(node)
  await eventually(() => node.served(), `a new certificate on ${node.name}`)
}

/** One line for each of kubeadm's certificates on these control planes, which changes with the file. */
export async function leafDigests(planes: Host[]): Promise<string[]> {
  const lists = await Promise.all(planes.map((node) => node.sh(`sha256sum ${LEAVES}`)))
  return lists.join('\n').split('\n')
}

/** Waits until `some` or `every` certificate differs from `before`. */
export function renewalOf(share: 'some' | 'every', planes: Host[], before: string[], timeoutMs: number) {
  const renewed = async () => {
    const now = await leafDigests(planes)
    return now[share]((line) => !before.includes(line)) && now
  }
  return eventually(renewed, `${share} certificate of kubeadm's to be renewed`, timeoutMs, 500)
}

/** Kills the leading renewer with no time to finish, and deletes its pod. */
export async function killRenewer(planes: Host[]): Promise<void> {
  const holder = await kubectl('get', 'lease/certlet-renewer', ...RENEWER, '--output=jsonpath={.spec.holderIdentity}')
  const [pod] = holder.split('_')
  const { spec, status } = JSON.parse(await kubectl('get', 'pod', pod, ...RENEWER, '--output=json'))
  const container = status.containerStatuses[0].containerID.replace('containerd://', '')
  await planes.find(({ name }) => name === spec.nodeName).sh(`ctr -n k8s.io tasks kill --signal KILL ${container}`)
  await kubectl('delete', 'pod', pod, ...RENEWER, '--now', '--wait=false')
}

/** Shakes hands with a kubelet each second until it has shown three certificates. Returns those that had expired. */
export async function expiredUntilRenewedTwice(node: Host, timeoutMs: number): Promise<string[]> {
  const [seen, expired] = [new Set<string>(), new Set<string>()]
  const deadline = performance.now() + timeoutMs
  while (seen.size < 3) {
    if (performance.now() > deadline) throw new Error(`${node.name} served ${seen.size} certificates, not 3`)
    const served = await node.served()
    if (served) seen.add(served.serialNumber)
    if (served && Date.parse(served.validTo) < Date.now()) expired.add(`${node.name} ${served.serialNumber}`)
    await sleep(1000)
  }
  return [...expired]
}
