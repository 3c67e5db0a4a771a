import { normalizeName } from '../../lib/x509/names.js'
import { requiredKeyOf } from './cipher-suites.js'
import { isTrue, KubeletSettings } from './kubelet-settings.js'
import { readStart } from './kubelet-start.js'
import type { Reply } from './reply.js'

/** What its flags and configuration ask of a kubelet's certificate. */
export type KubeletNeeds = ReturnType<typeof readNeeds>

const BOOTSTRAP_FLAG = 'rotate-server-certificates'
const DEFAULT_PORT = 10250
export const DEFAULT_CERT_DIR = '/var/lib/kubelet/pki'
const TICKS_PER_SECOND = 100
// The boot time and file times are whole seconds.
const ROUNDING_SECONDS = 2

export function readNeeds(settings: KubeletSettings) {
  return {
    /** From --node-ip: what its Node tells clients to dial. */
    nodeIps: (settings.flag('node-ip') ?? '').split(',').flatMap((text) => normalizeName(text) ?? []),
    /** Set if its cipher suites allow only one kind of key. */
    requiredKey: requiredKeyOf(settings),
  }
}

export function readKubelet(reply: Reply) {
  const settings = new KubeletSettings(reply)
  const version = /^Kubernetes (v[\w.+-]{1,60})$/.exec(reply.text('version') ?? '')?.[1]
  const running = reply.has('version')
  const configuredPort = Number(settings.text('port', 'port')) || DEFAULT_PORT
  return {
    ...readNeeds(settings),
    ...readStart(reply, settings, newerFiles(reply)),
    /** Of the running process. */
    version,
    pid: /^\d{1,10}$/.exec(reply.text('pid') ?? '')?.[0],
    /** A distribution that manages the serving certificate itself. */
    distribution: reply.text('distribution'),
    serverTlsBootstrap: isTrue(settings.text(BOOTSTRAP_FLAG, 'serverTLSBootstrap')),
    /** Whether a flag sets that, either way. The flag may be certlet's. */
    hasBootstrapFlag: settings.flag(BOOTSTRAP_FLAG) !== undefined,
    certFile: settings.text('tls-cert-file', 'tlsCertFile'),
    keyFile: settings.text('tls-private-key-file', 'tlsPrivateKeyFile'),
    /** Known only while it runs, like the port. */
    certDir: settings.flag('cert-dir') ?? (running ? DEFAULT_CERT_DIR : undefined),
    port: running ? configuredPort : undefined,
    /** The port that it has, or would have after a start. */
    configuredPort,
    /** The name that it registers. */
    nodeName: running ? normalizeName(settings.flag('hostname-override') ?? reply.text('hostname') ?? '') : undefined,
    /** What changed on the disk after the process started. */
    newerThanProcess: newerThanProcess(reply),
  }
}

/** What the files alone say of serverTLSBootstrap, given the text of the one with KUBELET_EXTRA_ARGS. */
export function bootstrapByFiles(reply: Reply, flagFile: string): boolean {
  const flag = [...flagFile.replace(/^\s*#.*/gm, '').matchAll(/--rotate-server-certificates(?:=(\w+))?/g)].at(-1)
  return isTrue(flag ? (flag[1] ?? true) : new KubeletSettings(reply).inFiles('serverTLSBootstrap'))
}

export function clusterDomainOf(reply: Reply): string | undefined {
  return normalizeName(new KubeletSettings(reply).text('cluster-domain', 'clusterDomain') ?? '')
}

/** What changed on the disk after a process started. */
export function newerThanProcess(reply: Reply): string | undefined {
  return reply.has('binary-replaced') ? 'its binary' : newerFiles(reply)[0]
}

function newerFiles(reply: Reply): string[] {
  const stat = reply.text('process-stat') ?? ''
  const ticks = Number(stat.slice(stat.lastIndexOf(') ') + 2).split(' ')[19])
  const started = Number(reply.text('boot-time')?.split(' ')[1]) + ticks / TICKS_PER_SECOND
  const newer = reply.all('modified').filter((line) => Number.parseInt(line, 10) > started + ROUNDING_SECONDS)
  return newer.map((line) => line.slice(line.indexOf(' ') + 1).trim())
}
