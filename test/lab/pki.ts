// Judges a cluster's PKI without certlet: by openssl, kubectl and kubeadm.
import { expect } from 'vitest'
import { parse } from 'yaml'
import { eventually, type Host } from './hosts.js'
import { apply, kubectl } from './kubernetes.js'

export const KUBERNETES = '/etc/kubernetes'
export const PKI = `${KUBERNETES}/pki`
export const KUBELET_LOGIN = '/var/lib/kubelet/pki/kubelet-client-current.pem'

const RECOVERY_MS = 60_000

/** By kubeadm's name: the file, less its extension, and the CA. */
const PAIRS = {
  apiserver: ['apiserver', 'ca'],
  'apiserver-etcd-client': ['apiserver-etcd-client', 'etcd/ca'],
  'apiserver-kubelet-client': ['apiserver-kubelet-client', 'ca'],
  'etcd-healthcheck-client': ['etcd/healthcheck-client', 'etcd/ca'],
  'etcd-peer': ['etcd/peer', 'etcd/ca'],
  'etcd-server': ['etcd/server', 'etcd/ca'],
  'front-proxy-client': ['front-proxy-client', 'front-proxy-ca'],
}
const PORTS = { apiserver: 6443, 'etcd-server': 2379, 'etcd-peer': 2380 }

const READ_LEAVES = `
  describe() {
    echo "== $1"
    echo "$3" | openssl x509 -noout -serial -enddate -subject -ext subjectAltName,keyUsage,extendedKeyUsage -pubkey
    echo "$3" | openssl verify -CAfile "${PKI}/$2.crt" 2>&1 || :
    echo "$4" | openssl pkey -pubout
  }
  embedded() { sed -n "s/^ *client-$1-data: //p" "$2" | base64 -d; }
  ${Object.entries(PAIRS)
    .map(([name, [file, ca]]) => `describe ${name} ${ca} "$(cat ${PKI}/${file}.crt)" "$(cat ${PKI}/${file}.key)"`)
    .join('\n')}
  cd ${KUBERNETES}
  for file in *admin.conf controller-manager.conf scheduler.conf; do
    describe $file ca "$(embedded certificate $file)" "$(embedded key $file)"
  done`

function parseLeaf(text: string) {
  const field = (pattern: RegExp) => pattern.exec(text)?.[1]
  const [publicKey, keyOfFile] = text.match(/-----BEGIN PUBLIC KEY-----[^-]+/g)
  return {
    name: text.split('\n')[0],
    serial: field(/^serial=(.*)/m),
    notAfter: new Date(field(/^notAfter=(.*)/m)),
    publicKey,
    isSound: publicKey === keyOfFile && text.includes('stdin: OK'),
    profile: {
      subject: field(/^subject=(.*)/m),
      names: field(/Alternative Name:.*\n *(.*)/)
        ?.split(', ')
        .sort(),
      usage: field(/v3 Key Usage:.*\n *(.*)/),
      extendedUsage: field(/Extended Key Usage:.*\n *(.*)/),
    },
  }
}

export type Leaves = Record<string, ReturnType<typeof parseLeaf>>

/** A control plane's certificates on disk. A sound one is valid now, under its CA, and matches its key. */
export async function leavesOf(node: Host): Promise<Leaves> {
  const leaves = (await node.sh(READ_LEAVES)).split('== ').slice(1).map(parseLeaf)
  return Object.fromEntries(leaves.map((leaf) => [leaf.name, leaf]))
}

export const serialsOf = (leaves: Leaves) => Object.values(leaves).map(({ name, serial }) => `${name} ${serial}`)

/** Every pair is sound, and the API server and etcd serve what is on disk. */
export async function expectSoundAndServed(node: Host): Promise<Leaves> {
  const leaves = await leavesOf(node)
  expect(Object.values(leaves).filter(({ isSound }) => !isSound)).toEqual([])
  for (const [name, port] of Object.entries(PORTS)) {
    const handshake = `openssl s_client -connect ${node.address}:${port} </dev/null 2>/dev/null | openssl x509 -noout -serial`
    expect(await node.sh(handshake), `${name} as served by ${node.name}`).toBe(`serial=${leaves[name].serial}`)
  }
  return leaves
}

/** Every certificate has a new key, and the subject, names and usages that it had. */
export async function expectRenewed(node: Host, before: Leaves): Promise<void> {
  const after = await expectSoundAndServed(node)
  expect(Object.keys(after)).toEqual(Object.keys(before))
  for (const { name, publicKey, profile } of Object.values(after)) {
    expect(publicKey, `the key of ${name} on ${node.name}`).not.toBe(before[name].publicKey)
    expect(profile, `${name} on ${node.name}`).toEqual(before[name].profile)
  }
}

/** The process IDs of a host's programs of these names. Hosts see each other's processes, but not each other's network. */
export const pidsOf = (node: Host, names: string) =>
  node.sh(`pgrep -l --ns $$ --nslist net '^(${names})' || [ $? = 1 ]`)

export const serverPids = (nodes: Host[]) => Promise.all(nodes.map((node) => pidsOf(node, 'kube-apiserver|etcd')))

/** Each file that a renewal may touch, with its owner, mode and digest. */
export const filesOf = (node: Host) =>
  node.sh(`find ${KUBERNETES} /var/lib/kubelet/pki -path /var/lib/kubelet/pki/certlet -prune -o ! -type d \\
    -printf '%p %u %m %l\\n' -exec sha256sum {} + | sort`)

/** A Node stays Ready for a while after its kubelet has died, so only a lease renewed since `since` counts. */
export async function expectNodesBack(nodes: Host[], since: Date): Promise<void> {
  const areBack = async () => {
    const { items } = JSON.parse(await kubectl('get', 'nodes,leases', '-n', 'kube-node-lease', '--output=json'))
    const isAlive = ({ kind, spec, status }) =>
      kind === 'Lease'
        ? new Date(spec.renewTime) > since
        : status.conditions.some(({ type, status }) => type === 'Ready' && status === 'True')
    return nodes.every(({ name }) => items.filter((item) => item.metadata.name === name && isAlive(item)).length === 2)
  }
  await eventually(areBack, 'every Node to be Ready with a fresh lease', RECOVERY_MS - (Date.now() - since.getTime()))
  console.log(`The Nodes were back ${((Date.now() - since.getTime()) / 1000).toFixed(1)} s after the command began.`)
}

/** A ReplicaSet's pod needs the controller manager, the scheduler, the kubelet's login and the API server's. */
export async function expectNewPodToRun(name: string, node: Host): Promise<void> {
  const labels = { app: name }
  const container = { name, image: 'lab.invalid/busybox:latest', imagePullPolicy: 'Never' }
  const pod = { nodeSelector: { 'kubernetes.io/hostname': node.name }, containers: [container] }
  const spec = { selector: { matchLabels: labels }, template: { metadata: { labels }, spec: pod } }
  await apply({ apiVersion: 'apps/v1', kind: 'ReplicaSet', metadata: { name }, spec })
  const greet = () => kubectl('exec', `replicaset/${name}`, '--', 'echo', 'hello')
  expect(await eventually(greet, `a pod of ${name} to answer`, 120_000, 1000)).toBe('hello')
}

/** The API server reaches etcd and the kubelet, and the scheduler and the controller manager are healthy. */
export async function expectWorking(node: Host): Promise<void> {
  const admin = `kubectl --kubeconfig ${KUBERNETES}/admin.conf --server https://${node.address}:6443 --request-timeout 5s`
  const checks = `${admin} get --raw /readyz; ${admin} get --raw /api/v1/nodes/${node.name}/proxy/healthz
    for port in 10257 10259; do curl -fsSk -m 5 https://127.0.0.1:$port/healthz; done`
  await eventually(() => node.sh(checks), `the control plane ${node.name} to work`, 120_000, 500)
}

/** kubeadm finds every certificate, with most of a year left, and takes none for another tool's. */
export async function expectKubeadmToAgree(node: Host): Promise<void> {
  const { certificates } = JSON.parse(await node.sh('kubeadm certs check-expiration --output json'))
  const found = certificates.filter(({ missing }) => !missing)
  const leaves = await leavesOf(node)
  expect(found.map(({ name }) => name).sort()).toEqual(Object.keys(leaves).sort())
  for (const { name, residualTime, externallyManaged } of found) {
    expect([name, residualTime > 360 * 86_400, externallyManaged]).toEqual([name, true, false])
  }
}

export async function certSans(): Promise<string[]> {
  const config = await kubectl('get', '-n', 'kube-system', 'configmap', 'kubeadm-config', '--output=json')
  return parse(JSON.parse(config).data.ClusterConfiguration).apiServer?.certSANs ?? []
}
