import { randomUUID } from 'node:crypto'
import { execa } from 'execa'
import { eventually, type Host, host } from './hosts.js'

export const MANIFEST = '/etc/kubernetes/manifests/kube-apiserver.yaml'
// Outside the manifests folder, where the kubelet would run any copy.
const ASIDE = '/etc/kubernetes/kube-apiserver.yaml'
const SLOW = 120_000

export async function kubectl(...args: string[]): Promise<string> {
  return (await execa('kubectl', args, { stdin: 'ignore', timeout: 30_000 })).stdout
}

export async function apply(...items: object[]): Promise<void> {
  const input = JSON.stringify({ apiVersion: 'v1', kind: 'List', items })
  await execa('kubectl', ['apply', '--validate=false', '--filename=-'], { input, timeout: 30_000 })
}

export async function join(node: Host, ...flags: string[]): Promise<void> {
  await execa(`${process.env.LAB}/bin/join`, [node.name, ...flags], { stdin: 'ignore' })
}

export async function joinControlPlane(node: Host, ...flags: string[]): Promise<void> {
  await execa('join-control-plane', [node.name, ...flags], { stdin: 'ignore' })
}

/** Has kubeadm write n1's API server manifest anew from the cluster's ClusterConfiguration, as an upgrade does. */
export async function regenerateManifest(): Promise<void> {
  const [old] = await apiServers()
  await host(1).sh(`cat >/run/kubeadm.yaml <<END
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: ${host(1).address}}
patches: {directory: $LAB/patches}
---
$(kubectl get -n kube-system configmap kubeadm-config -o 'jsonpath={.data.ClusterConfiguration}')
END
    kubeadm init phase control-plane apiserver --config /run/kubeadm.yaml`)
  await eventually(async () => !(await apiServers()).includes(old), 'the old API server to end', SLOW)
  await apiServerReady()
}

/** Leaves a worker as `kubeadm reset` and `kubectl delete node` would. */
export async function reset(node: Host): Promise<void> {
  await node.sh(`systemctl stop kubelet
    find /var/lib/kubelet /etc/kubernetes/pki -mindepth 1 -delete
    rm -f /etc/kubernetes/*.conf`)
  await kubectl('delete', 'node', node.name)
}

/** The same for a second control plane, which first leaves etcd and ends its static pods. */
export async function resetControlPlane(node: Host): Promise<void> {
  await node.sh('kubeadm reset phase remove-etcd-member; rm /etc/kubernetes/manifests/*.yaml')
  const running = () => node.sh('pgrep --ns $$ --nslist net "^(kube-|etcd)" || [ $? = 1 ]')
  await eventually(async () => (await running()) === '', `the static pods of ${node.name} to end`, SLOW)
  await node.sh('rm -rf /var/lib/etcd/lab')
  await reset(node)
}

const SAY_STARTED = 'echo started $(cat /proc/sys/kernel/random/uuid); exec sleep infinity'

/** Starts a pod. With no script, its log is a line that is new each time its container starts. */
export async function startPod(name: string, node: Host, script = SAY_STARTED): Promise<void> {
  const overrides = JSON.stringify({ spec: { nodeName: node.name, hostNetwork: true } })
  const image = ['--image=lab.invalid/busybox:latest', '--image-pull-policy=Never']
  await kubectl('run', name, ...image, `--overrides=${overrides}`, '--command', '--', 'sh', '-c', script)
  const phase = () => kubectl('get', 'pod', name, '--output=jsonpath={.status.phase}')
  await eventually(async () => (await phase()) === 'Running', `pod ${name} to run`, SLOW)
}

/** Has a node pull an image and run it to its end. Returns its log, or why the pull failed. */
export async function runOnce(image: string, node: Host): Promise<string> {
  const name = `once-${randomUUID().slice(0, 8)}`
  const overrides = JSON.stringify({
    spec: { nodeName: node.name, hostNetwork: true, automountServiceAccountToken: false },
  })
  await kubectl('run', name, `--image=${image}`, '--restart=Never', `--overrides=${overrides}`)
  const outcome = async () => {
    const { state } = JSON.parse(await kubectl('get', 'pod', name, '--output=json')).status.containerStatuses[0]
    return state.terminated ? kubectl('logs', name) : /ImagePull/.test(state.waiting?.reason) && state.waiting.message
  }
  const result = await eventually(outcome, `the pull of ${image}`, SLOW)
  await kubectl('delete', 'pod', name, '--now', '--wait=false')
  return result
}

export const podLog = (name: string) => eventually(() => kubectl('logs', name), `the log of pod ${name}`)

/**
 * What the API server makes of a kubelet: `ok`, or its complaint about the certificate.
 * Any other answer, such as those of a server that is still starting, is waited out.
 */
export function verdictOn(node: Host, through = host(1)): Promise<string> {
  const server = `--server=https://${through.address}:6443`
  const ask = () =>
    kubectl(server, 'get', '--raw', `/api/v1/nodes/${node.name}/proxy/healthz`).catch((error) => {
      if (!error.stderr.includes('x509')) throw error
      return error.stderr
    })
  return eventually(ask, `the API server to reach ${node.name}`)
}

export async function restartKubelet(node: Host): Promise<void> {
  await node.sh('systemctl restart kubelet')
  await eventually(() => node.sh('ss -Hltn sport 10250'), `the kubelet of ${node.name} to listen`)
}

export async function addApiServerFlag(flag: string): Promise<void> {
  const [old] = await apiServers()
  await staticPodsAdopted()
  await host(1).sh(`sed '/^ *- kube-apiserver$/a\\    - ${flag}' ${MANIFEST} >${ASIDE}; mv ${ASIDE} ${MANIFEST}`)
  await eventually(async () => !(await apiServers()).includes(old), 'the old API server to end', SLOW)
  await apiServerReady()
}

export async function stopApiServer(): Promise<void> {
  await staticPodsAdopted()
  await host(1).sh(`mv ${MANIFEST} ${ASIDE}`)
  await eventually(async () => (await apiServers()).length === 0, 'the API server to end', SLOW)
}

export async function startApiServer(): Promise<void> {
  await host(1).sh(`[ ! -e ${ASIDE} ] || mv ${ASIDE} ${MANIFEST}`)
  await apiServerReady()
}

/** The end of each kubelet's log, of the calls that started it, and of its static pods' logs, to explain a failure. */
export async function kubeletLogs(nodes: Host[]): Promise<string> {
  const tail = `{ tail -v -n 30 /var/log/systemctl.log /var/log/kubelet.log || :
    find /var/log -path '*/pods/kube-system_*.log' -exec tail -v -n 8 {} +; } 2>&1 | cut -c -300`
  const logs = await Promise.all(nodes.map(async (node) => `--- ${node.name}\n${await node.sh(tail)}`))
  return logs.join('\n')
}

const apiServerReady = () => eventually(() => kubectl('get', '--raw', '/readyz'), 'the API server to be ready', SLOW)

/** The process IDs of a host's API servers. Hosts see each other's processes, so its network tells them apart. */
export async function apiServers(node = host(1)): Promise<string[]> {
  return (await node.sh('pgrep -x --ns $$ --nslist net kube-apiserver || [ $? = 1 ]')).split('\n').filter(Boolean)
}

// A kubelet that has just started is slow to replace a static pod, for two reasons that README.md gives.
async function staticPodsAdopted() {
  const client = '/etc/kubernetes/pki/apiserver-kubelet-client'
  const probes = `curl -fsSk -m 10 --cert ${client}.crt --key ${client}.key https://127.0.0.1:10250/metrics/probes`
  const probed = async () => /^prober_probe_total.*pod="kube-apiserver-n1"/m.test(await host(1).sh(probes))
  await eventually(probed, 'the kubelet of n1 to probe the API server')
  const populated = 'grep " $(cat /run/kubelet.pid) .*Finished populating initial desired state" /var/log/kubelet.log'
  await eventually(() => host(1).sh(populated), 'the kubelet of n1 to list its pods from the API server')
}
