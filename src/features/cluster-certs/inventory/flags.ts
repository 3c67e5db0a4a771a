// A component's settings, from its command line and, for etcd, its environment.
import { mapping, readYaml } from '../../../core/node/kubelet-settings.js'
import { localAddress } from '../../../core/node/static-pods.js'
import { tryOr } from '../../../lib/errors.js'
import { flagName } from '../../../lib/kube/container.js'
import { hostOf, isLoopback } from '../../../lib/net/dial.js'

export type Flags = ReadonlyMap<string, string>

const SECRET = /token|secret|password/
const VARIABLE = /^[ \t]*ETCD(CTL)?_(\w+) *=(.*)/gm

/** ETCD_CERT_FILE counts as --cert-file, and ETCDCTL_CERT as --etcdctl-cert. The command line wins. */
export function readFlags(commandLine: readonly string[], environment = ''): Flags {
  const flags = new Map<string, string>()
  for (const [, isEtcdctl, variable = '', value = ''] of environment.matchAll(VARIABLE)) {
    const name = variable.toLowerCase().replaceAll('_', '-')
    flags.set(isEtcdctl ? `etcdctl-${name}` : name, value.trim().replace(/^(["'])(.*)\1$/, '$2'))
  }
  for (const [index, argument] of commandLine.entries()) {
    const name = flagName(argument)
    if (name && (!SECRET.test(name) || name.endsWith('-file')))
      flags.set(name, flagValueIn(argument, commandLine[index + 1]))
  }
  return flags
}

function flagValueIn(argument: string, next: string | undefined): string {
  if (argument.includes('=')) return argument.slice(argument.indexOf('=') + 1)
  return next === undefined || next.startsWith('-') ? 'true' : next
}

/** etcd's configuration file, as the flags that it stands for. */
export function readEtcdConfig(text: string): Flags {
  const { value: config = {} } = readYaml(text)
  const flagsOf = (section: unknown, prefix = ''): [string, string][] =>
    Object.entries(mapping(section) ?? {}).flatMap(([key, value]) =>
      typeof value === 'object' ? [] : [[prefix + key, String(value)]],
    )
  const [client, peer] = [config['client-transport-security'], config['peer-transport-security']]
  return new Map([...flagsOf(config), ...flagsOf(client), ...flagsOf(peer, 'peer-')])
}

/** The URLs in a list with commas. A malformed one is left out. */
export function urlsIn(list = ''): URL[] {
  return list.split(',').flatMap((text) => tryOr([], () => new URL(text)))
}

/** Where the node dials one of etcd's lists of listeners. Undefined if none has TLS. */
export function tlsAddressIn(list: string | undefined): string | undefined {
  const urls = urlsIn(list).filter(({ protocol }) => protocol === 'https:')
  const url = urls.find((one) => isLoopback(hostOf(one))) ?? urls[0]
  return url && localAddress(hostOf(url), url.port || 443)
}
