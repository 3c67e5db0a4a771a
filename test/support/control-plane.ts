import { existsSync, mkdirSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { onTestFinished } from 'vitest'
import { parse } from 'yaml'

export const MANIFEST = 'etc/kubernetes/manifests/kube-apiserver.yaml'
export const BUNDLE = 'etc/kubernetes/pki/kubelet-ca.crt'

export const manifestText = (...flags) => `apiVersion: v1
kind: Pod
metadata:
  annotations:
    owner: platform # Kept as it is.
  name: kube-apiserver
spec:
  containers:
  - command:
    - kube-apiserver
    - --client-ca-file=/etc/kubernetes/pki/ca.crt
    - --kubelet-client-certificate=/etc/kubernetes/pki/apiserver-kubelet-client.crt
    - --kubelet-client-key=/etc/kubernetes/pki/apiserver-kubelet-client.key
${flags.map((flag) => `    - ${flag}\n`).join('')}    name: kube-apiserver
    volumeMounts:
    - {mountPath: /etc/kubernetes/pki, name: certs}
  hostNetwork: true
  terminationGracePeriodSeconds: 0
  volumes:
  - hostPath:
      path: /etc/kubernetes/pki
    name: certs
`

// It answers for the stand-in API server, from the files that the fake kubelet below keeps.
const CURL = `for url; do :; done
case $url in
  */readyz) cat "$CERTLET_SANDBOX_ROOT/run/readyz" ;;
  */proxy/healthz) cat "$CERTLET_SANDBOX_ROOT/run/proxy" ;;
  *) exit 7 ;;
esac`
const OK = 'HTTP/1.1 200 OK\r\n\r\nok'

/**
 * Gives a sandbox node a static pod: whenever the manifest changes, a new "process" starts with its flags.
 * `answer(text)` says how that one does: "ok", "unready", "crashing", "rejecting" (kubelets), or "later" to leave the
 * old one. `behave(answer)` changes that for the running one.
 */
export function runApiServer(node, text = manifestText()) {
  const path = (file) => join(node.root, file)
  const read = (file) => readFileSync(path(file), 'utf8')
  const write = (file, content) => {
    mkdirSync(dirname(path(file)), { recursive: true })
    writeFileSync(path('draft'), content)
    renameSync(path('draft'), path(file))
  }
  const bootTime = Number(/btime (\d+)/.exec(read('proc/stat'))[1])
  const stat = (pid, name, ticks) => `${pid} (${name}) S 1 1 1 0 -1 0 0 0 0 0 0 0 0 0 20 0 12 0 ${ticks} 0 0\n`
  const plane = { starts: 0, answer: (_text) => 'ok', read, write, path, manifest: () => read(MANIFEST) }
  plane.behave = (answer) => {
    const isDown = answer === 'unready' || answer === 'crashing'
    write('run/readyz', isDown ? 'HTTP/1.1 500 Internal Server Error\r\n\r\n' : OK)
    write('run/proxy', answer === 'rejecting' ? 'HTTP/1.1 503 No\r\n\r\n{"message": "x509: unknown authority"}' : OK)
  }
  plane.sync = () => {
    if (!existsSync(path(MANIFEST)) || plane.manifest() === plane.running) return
    const next = plane.manifest()
    const answer = plane.answer(next)
    if (answer === 'later') return
    plane.running = next
    rmSync(path(`proc/${900_000 + plane.starts}`), { recursive: true, force: true })
    const pid = 900_000 + ++plane.starts
    plane.behave(answer)
    if (answer === 'crashing') {
      const logs = `var/log/pods/kube-system_kube-apiserver-${pid}/kube-apiserver`
      for (const start of [0, 1, 2]) write(`${logs}/${start}.log`, '2026-01-01T00:00:00Z stderr F bad flag\n')
      return
    }
    write(`proc/${pid}/cmdline`, `${parse(next).spec.containers[0].command.join('\0')}\0`)
    write(`proc/${pid}/stat`, stat(pid, 'kube-apiserver', Math.floor(Date.now() / 10) - bootTime * 100))
    write(`proc/${pid}/comm`, 'kube-apiserver\n')
  }
  // A kubelet that has run for long is not waited for.
  plane.ageKubelet = () => {
    const kubelet = read('run/kubelet.pid').trim()
    write(`proc/${kubelet}/stat`, stat(kubelet, 'kubelet', 60_000))
  }
  plane.ageKubelet()
  node.standIn('curl', CURL)
  write(MANIFEST, text)
  plane.sync()
  const timer = setInterval(plane.sync, 20)
  onTestFinished(() => clearInterval(timer))
  return plane
}
