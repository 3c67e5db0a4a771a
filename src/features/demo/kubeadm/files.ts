import { readFileSync, rmSync, symlinkSync, utimesSync } from 'node:fs'
import { parse, stringify } from 'yaml'
import { tryOr } from '../../../lib/errors.js'
import { keyToPem } from '../../../lib/x509/keys.js'
import { isMatching, type Pair } from '../kubelet.js'
import type { Machine } from '../machine.js'
import { type Cas, type LeafName, splitBundle, subjectValues } from './certificates.js'

export const KUBERNETES = '/etc/kubernetes'
export const PKI = `${KUBERNETES}/pki`
export const CLUSTER_CA = `${PKI}/ca.crt`
const LOGIN = '/var/lib/kubelet/pki/kubelet-client-current.pem'
const DATED_LOGIN = '/var/lib/kubelet/pki/kubelet-client-2020-01-01-00-00-00.pem'

const base64 = (text: string): string => Buffer.from(text).toString('base64')

/** Without ".crt" or ".key". */
export const pairPath = (name: LeafName): string => `${PKI}/${name.replace(/^etcd-/, 'etcd/')}`

/** A node's certificates, where kubeadm and the kubelet keep them. */
export class KubeadmFiles {
  constructor(
    private readonly machine: Machine,
    private readonly cas: Cas,
  ) {}

  /** The file is dated before every process's start. */
  write(path: string, content: string, mode = 0o600): void {
    this.machine.write(path, content, mode)
    utimesSync(this.machine.path(path), this.machine.bootTime, this.machine.bootTime)
  }

  writeCas(isControlPlane: boolean): void {
    for (const [name, { certificate, key }] of Object.entries(this.cas)) {
      if (isControlPlane || name === 'ca') this.write(`${PKI}/${name}.crt`, certificate.pem, 0o644)
      if (isControlPlane) this.write(`${PKI}/${name}.key`, keyToPem(key))
    }
  }

  /** `server` is a kubeconfig's URL. Only the kubelet's login can be kept outside its kubeconfig. */
  writeLeaf(name: LeafName, pair: Pair, server: string, isEmbedded = name !== 'kubelet.conf'): void {
    if (!name.endsWith('.conf')) {
      this.write(`${pairPath(name)}.crt`, pair.cert, 0o644)
      this.write(`${pairPath(name)}.key`, pair.key)
      return
    }
    if (!isEmbedded) this.writeKubeletLogin(pair)
    const login = isEmbedded
      ? { 'client-certificate-data': base64(pair.cert), 'client-key-data': base64(pair.key) }
      : { 'client-certificate': LOGIN, 'client-key': LOGIN }
    this.write(`${KUBERNETES}/${name}`, this.kubeconfig(server, subjectValues(pair.cert, 'CN').join(), login))
  }

  /** Undefined if it is missing or damaged, or if its key does not match. */
  readLeaf(name: LeafName): Pair | undefined {
    const pair = tryOr(undefined, () => (name.endsWith('.conf') ? this.readLogin(name) : this.readPair(name)))
    return pair && isMatching(pair) ? pair : undefined
  }

  /** Undefined if the file is missing or holds no certificate. */
  readBundle(path: string): string | undefined {
    return splitBundle(tryOr('', () => this.read(path))).join('') || undefined
  }

  read(path: string): string {
    return readFileSync(this.machine.path(path), 'utf8')
  }

  private readPair(name: LeafName): Pair {
    return { cert: this.read(`${pairPath(name)}.crt`), key: this.read(`${pairPath(name)}.key`) }
  }

  private readLogin(name: LeafName): Pair {
    const { user } = parse(this.read(`${KUBERNETES}/${name}`)).users[0]
    const field = (key: string): string =>
      user[`${key}-data`] ? Buffer.from(user[`${key}-data`], 'base64').toString() : this.read(user[key])
    return { cert: field('client-certificate'), key: field('client-key') }
  }

  private writeKubeletLogin({ cert, key }: Pair): void {
    this.write(DATED_LOGIN, cert + key)
    rmSync(this.machine.path(LOGIN), { force: true })
    symlinkSync(this.machine.path(DATED_LOGIN), this.machine.path(LOGIN))
  }

  private kubeconfig(server: string, user: string, login: object): string {
    const cluster = { 'certificate-authority-data': base64(this.cas.ca.certificate.pem), server }
    const context = `${user}@kubernetes`
    return toYaml({
      apiVersion: 'v1',
      clusters: [{ cluster, name: 'kubernetes' }],
      contexts: [{ context: { cluster: 'kubernetes', user }, name: context }],
      'current-context': context,
      kind: 'Config',
      users: [{ name: user, user: login }],
    })
  }
}

/** In the style of kubeadm's own files. */
export const toYaml = (value: object): string => stringify(value, { indentSeq: false, lineWidth: 0 })
