import { parse } from 'yaml'
import { normalizeName } from '../x509/names.js'
import type { Reply } from './reply.js'

/** How a node's kubelet runs, or would run. */
export interface KubeletFacts {
  /** Of the running process. */
  version: string | undefined
  /** A distribution that manages the serving certificate itself. */
  distribution: string | undefined
  serverTlsBootstrap: boolean
  /** Whether a flag says so or says not, which may be certlet's. */
  hasBootstrapFlag: boolean
  certFile: string | undefined
  keyFile: string | undefined
  /** Known only while it runs, like the port. */
  certDir: string | undefined
  port: number | undefined
  /** The name that it registers. */
  nodeName: string | undefined
  /** From --node-ip: what its Node tells clients to dial. */
  nodeIps: string[]
  /** What changed on the disk after the process started. */
  newerThanProcess: string | undefined
}

const BOOTSTRAP_FLAG = 'rotate-server-certificates'
const DEFAULT_PORT = 10250
const MAX_CONFIG_SIZE = 256 * 1024
const TICKS_PER_SECOND = 100
// The boot time and file times are whole seconds.
const ROUNDING_SECONDS = 2

export function readKubelet(reply: Reply): KubeletFacts {
  const flags = readFlags(reply.text('arguments') ?? reply.text('own-flag') ?? '')
  const config = mergedConfig(reply)
  const setting = (flag: string, key: string): string | undefined => {
    const value = flags.get(flag) ?? config[key]
    return value === undefined || value === null || value === '' ? undefined : String(value)
  }
  const version = /^Kubernetes (v[\w.+-]{1,60})$/.exec(reply.text('version') ?? '')?.[1]
  const running = reply.has('version')
  return {
    version,
    distribution: reply.text('distribution'),
    serverTlsBootstrap: isTrue(setting(BOOTSTRAP_FLAG, 'serverTLSBootstrap')),
    hasBootstrapFlag: flags.has(BOOTSTRAP_FLAG),
    certFile: setting('tls-cert-file', 'tlsCertFile'),
    keyFile: setting('tls-private-key-file', 'tlsPrivateKeyFile'),
    certDir: flags.get('cert-dir') ?? (running ? '/var/lib/kubelet/pki' : undefined),
    port: running ? Number(setting('port', 'port')) || DEFAULT_PORT : undefined,
    nodeName: running ? normalizeName(flags.get('hostname-override') ?? reply.text('hostname') ?? '') : undefined,
    nodeIps: (flags.get('node-ip') ?? '').split(',').flatMap((text) => normalizeName(text) ?? []),
    newerThanProcess: newerThanProcess(reply),
  }
}

/** What the files alone say of serverTLSBootstrap, given the text of the one with KUBELET_EXTRA_ARGS. */
export function bootstrapByFiles(reply: Reply, flagFile: string): boolean {
  const flag = [...flagFile.replace(/^\s*#.*/gm, '').matchAll(/--rotate-server-certificates(?:=(\w+))?/g)].at(-1)
  return isTrue(flag ? (flag[1] ?? true) : mergedConfig(reply).serverTLSBootstrap)
}

/** Not among the facts, because every kubelet's configuration names it, and would then have to be parsed. */
export function clusterDomainOf(reply: Reply): string | undefined {
  const inFiles = reply
    .all('config')
    .flatMap((text) => /^[^#\n]*\bclusterDomain"?: *["']?([\w.-]+)/m.exec(text)?.[1] ?? [])
  return normalizeName(readFlags(reply.text('arguments') ?? '').get('cluster-domain') ?? inFiles.at(-1) ?? '')
}

const isTrue = (value: unknown): boolean => /^(true|t|1)$/i.test(String(value))

// Flags win over drop-ins, and later drop-ins over the file.
const mergedConfig = (reply: Reply): Record<string, unknown> =>
  Object.assign({}, ...reply.all('config').map(readConfig))

function readFlags(commandLine: string): Map<string, string> {
  const words = commandLine.split('\n')
  const flags = new Map<string, string>()
  for (const [index, word] of words.entries()) {
    const [, name, value] = /^--([\w-]+)(?:=(.*))?$/.exec(word) ?? []
    const next = words[index + 1]
    if (name)
      flags.set(name.replaceAll('_', '-'), value ?? (next === undefined || next.startsWith('-') ? 'true' : next))
  }
  return flags
}

function readConfig(text: string): object {
  // Most files say nothing that matters here, and parsing thousands of them would show.
  if (text.length > MAX_CONFIG_SIZE || !/serverTLSBootstrap|tls\w+File|\bport\b/.test(text)) return {}
  try {
    // The kubelet reads YAML 1.1, where "yes" is true.
    const config: unknown = parse(text, { version: '1.1', uniqueKeys: false, logLevel: 'error' })
    return typeof config === 'object' && config !== null ? config : {}
  } catch {
    // The kubelet cannot read it either. If it is running, the file is newer than the process, which is a guard too.
    return {}
  }
}

/** What changed on the disk after a process started. */
export function newerThanProcess(reply: Reply): string | undefined {
  if (reply.has('binary-replaced')) return 'its binary'
  const stat = reply.text('process-stat') ?? ''
  const ticks = Number(stat.slice(stat.lastIndexOf(') ') + 2).split(' ')[19])
  const started = Number(reply.text('boot-time')?.split(' ')[1]) + ticks / TICKS_PER_SECOND
  const newer = reply.all('modified').find((line) => Number.parseInt(line, 10) > started + ROUNDING_SECONDS)
  return newer?.slice(newer.indexOf(' ') + 1).trim()
}
