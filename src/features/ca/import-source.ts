// Reads the CA that pki import is given, from files or from a control plane.
import type { KubeOptions } from '../../core/context/cluster-api.js'
import { type PodChoice, PodCluster } from '../../core/context/pod-cluster.js'
import { looksLikeKey } from '../../core/folder/ca-store.js'
import { checkNode, toSettings } from '../../core/folder/config/schema.js'
import { endpointIn } from '../../core/folder/folder.js'
import { hasLogin, manageByCertletCommand, whyNoLogin } from '../../core/folder/managers.js'
import type { NodeSpec } from '../../core/folder/model.js'
import { PASSPHRASE_VARIABLE, unlock } from '../../core/folder/passphrase.js'
import { readSmallFile } from '../../core/folder/pem-file.js'
import { fetchCaKey } from '../../core/node/ca-keys.js'
import { RemoteNode } from '../../core/node/remote-node.js'
import { badReply } from '../../core/node/reply.js'
import { withFolderProxy } from '../../core/proxy/connector-options.js'
import { CertletError, codeOf, InputError, messageOf } from '../../lib/errors.js'
import { printable, shorten } from '../../lib/text.js'
import { createConnector } from '../../lib/transport/connector.js'
import type { Prompter } from '../../lib/transport/prompt-clock.js'
import type { ConnectorOptions } from '../../lib/transport/transport.js'
import { type Certificate, matchesKey } from '../../lib/x509/certificate.js'
import { readCertificatesAndKeys } from '../../lib/x509/file-formats.js'
import type { CertificatesAndKeys } from '../../lib/x509/pkcs12.js'
import { openIfPresent } from './update-files.js'

const IMPORT_VARIABLE = 'CERTLET_IMPORT_PASSPHRASE'
const MAX_ITEMS = 100

export interface CaSource extends CertificatesAndKeys {
  /** Certificates that may complete the chain, but are not the CA. */
  issuers?: Certificate[]
  /** The passphrase that opened the key, if it had one. */
  passphrase?: string | undefined
  /** The files that held a key. */
  keyFiles: string[]
}

export async function readCaFiles(paths: readonly string[], prompter: Prompter | undefined): Promise<CaSource> {
  const sources: CaSource[] = []
  for (const path of paths) sources.push(await readFile(path === '-' ? '/dev/stdin' : path, prompter))
  return {
    certificates: sources.flatMap(({ certificates }) => certificates),
    keys: sources.flatMap(({ keys }) => keys),
    passphrase: sources.find(({ passphrase }) => passphrase !== undefined)?.passphrase,
    keyFiles: sources.flatMap(({ keyFiles }) => keyFiles),
  }
}

async function readFile(path: string, prompter: Prompter | undefined): Promise<CaSource> {
  if (looksLikeKey(path)) {
    const hint = 'Pipe it in, and give - as the path.'
    throw new InputError('bad-ca-file', 'pki import takes paths, not the text of a key', hint)
  }
  const what = printable(shorten(path))
  const open = (passphrase: string): CaSource => {
    try {
      const { certificates, keys } = readCertificatesAndKeys(readSmallFile(path), passphrase)
      if (certificates.length + keys.length > MAX_ITEMS)
        throw new Error(`it holds over ${MAX_ITEMS} certificates and keys`)
      if (keys.length === 0) return { certificates, keys, keyFiles: [] }
      return { certificates, keys, keyFiles: [path], passphrase: passphrase || undefined }
    } catch (cause) {
      if (codeOf(cause) === 'wrong-passphrase') {
        const hint = `Check it. ${IMPORT_VARIABLE} gives one for this file alone. If it is right, the file is damaged.`
        throw new InputError('wrong-passphrase', `the passphrase does not open ${what}`, hint)
      }
      const why = codeOf(cause) === 'ENOENT' ? 'there is no such file' : printable(shorten(messageOf(cause)))
      const hint = "Give the CA's certificate and key as PEM, DER or PKCS#12."
      throw new InputError('bad-ca-file', `cannot import ${what}: ${why}`, hint, { cause })
    }
  }
  try {
    return open('')
  } catch (error) {
    if (codeOf(error) !== 'wrong-passphrase') throw error
  }
  const given = process.env[IMPORT_VARIABLE] || process.env[PASSPHRASE_VARIABLE]
  return given ? open(given) : unlock(prompter, what, open)
}

/** `name` is a recorded node, whose entry and pin then apply, or else a host. The folder need not exist. */
export async function readCaFromNode(
  dir: string,
  name: string,
  given: Partial<NodeSpec>,
  { kube, pods, ...options }: ConnectorOptions & { kube: KubeOptions; pods: PodChoice },
): Promise<CaSource> {
  const folder = openIfPresent(dir)
  const known = folder?.find(name)
  if (known && !hasLogin(known)) {
    const hint = `Enrollment never gives a node the CA key: try another control plane. If it has the key from before: ${manageByCertletCommand(known.name)}`
    throw new InputError('not-managed', `${known.name} cannot be read: ${whyNoLogin(known)}`, hint)
  }
  const spec = checkNode({ name, ...known, ...given })
  const defaults = toSettings(undefined)
  const settings = folder?.settingsOf(spec) ?? { ...defaults, pkiDir: spec.pkiDir ?? defaults.pkiDir }
  const podCluster = new PodCluster(folder, kube, pods)
  const access = { ...options, pod: () => podCluster.options() }
  const connector = createConnector(folder ? withFolderProxy(folder, access) : access)
  try {
    const connect = () => connector.connect(endpointIn(dir, spec), known && folder?.state.get(known.name).pin)
    const node = await RemoteNode.open(spec, settings, { connect, timeoutMs: options.timeoutMs, leaseMs: 0 })
    return await fetchCa(node)
  } finally {
    await connector.close()
    await podCluster.close()
  }
}

async function fetchCa(node: RemoteNode): Promise<CaSource> {
  const { reply, text } = await fetchCaKey(node)
  if (text === undefined) {
    const hint = 'Try another control plane. Workers never have it, nor does any node if caKeyOnControlPlanes is false.'
    throw new CertletError('no-ca-key', `${node.spec.name} has no kubelet-ca.key in ${node.settings.pkiDir}`, hint)
  }
  let keys: CertificatesAndKeys['keys']
  try {
    keys = readCertificatesAndKeys(Buffer.from(text), '').keys
  } catch {
    throw badReply('its kubelet-ca.key is damaged or encrypted')
  }
  const certificates = reply.certificates('ca-bundle').slice(0, MAX_ITEMS)
  if (!certificates.some((ca) => keys.some((key) => matchesKey(ca, key)))) {
    const cause = `the kubelet-ca.key of ${node.spec.name} does not belong to its kubelet-ca.crt`
    throw new CertletError('ca-key-mismatch', cause, 'Try another control plane.')
  }
  return { certificates, keys, issuers: reply.certificates('chain').slice(1, MAX_ITEMS), keyFiles: [] }
}
