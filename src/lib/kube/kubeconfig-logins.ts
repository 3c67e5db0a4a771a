// The client certificates and the CAs in a kubeconfig.
import { dirname, resolve } from 'node:path'
import { isMap, isSeq, Scalar, type YAMLMap } from 'yaml'
import { parseYamlDocument } from '../bounded-yaml.js'
import { messageOf } from '../errors.js'
import { quoted } from '../text.js'
import { type Certificate, parseCertificates } from '../x509/certificate.js'
import { textAt } from './json.js'
import { pemOf } from './kubeconfig.js'
import { badKubeconfig, type KubeconfigFile } from './kubeconfig-file.js'

export interface KubeconfigLogin {
  file: string
  user: string
  /** It is the user of the chosen context. */
  isCurrent: boolean
  /** Empty if there is a `problem`. */
  chain: Certificate[]
  problem: string | undefined
}

export interface KubeconfigCluster {
  file: string
  name: string
  /** It is the cluster of the chosen context. */
  isCurrent: boolean
  /** Empty if it names none that can be read. */
  cas: Certificate[]
}

function contextOf(files: readonly KubeconfigFile[], context: string | undefined): unknown {
  const chosen = context || files.map((file) => file['current-context']).find(Boolean)
  return files.flatMap(({ contexts }) => contexts ?? []).find(({ name }) => name === chosen)
}

export async function clustersOf(files: readonly KubeconfigFile[], context?: string): Promise<KubeconfigCluster[]> {
  const current = textAt(contextOf(files, context), 'context', 'cluster')
  const found = new Map<string, KubeconfigCluster>()
  for (const { path, clusters } of files) {
    for (const { name, cluster } of clusters ?? []) {
      if (found.has(name)) continue
      const read = await readChain(path, `cluster ${quoted(name)}`, cluster, 'certificate-authority')
      found.set(name, { file: path, name, isCurrent: name === current, cas: read?.chain ?? [] })
    }
  }
  return [...found.values()]
}

/** The users that log in with a certificate. As in kubectl, the first file that has a name gives its entry. */
export async function loginsOf(files: readonly KubeconfigFile[], context?: string): Promise<KubeconfigLogin[]> {
  const current = textAt(contextOf(files, context), 'context', 'user')
  const seen = new Set<string>()
  const logins: KubeconfigLogin[] = []
  for (const { path, users } of files) {
    for (const { name, user } of users ?? []) {
      const found = seen.has(name)
        ? undefined
        : await readChain(path, `user ${quoted(name)}`, user, 'client-certificate')
      seen.add(name)
      if (found) logins.push({ file: path, user: name, isCurrent: name === current, ...found })
    }
  }
  return logins
}

async function readChain(path: string, what: string, entry: unknown, field: string) {
  const value = { [field]: textAt(entry, field), [`${field}-data`]: textAt(entry, `${field}-data`) }
  try {
    const pem = await pemOf({ value, where: `${path}, ${what}`, dir: dirname(resolve(path)) }, field)
    return pem === undefined ? undefined : { chain: parseCertificates(pem), problem: undefined }
  } catch (error) {
    return { chain: [], problem: messageOf(error) }
  }
}

/**
 * The kubeconfig's text, with this certificate and key embedded for the named users, and with `cas` for the clusters
 * of those names. All are PEM. The rest stays.
 */
export function withLogin(
  { path, text }: { path: string; text: string },
  names: readonly string[],
  pair: { certificate: string; key: string },
  cas: ReadonlyMap<string, string> = new Map(),
): string {
  const document = parseYamlDocument(text, { uniqueKeys: false, logLevel: 'error' })
  if (document.errors.length > 0) throw badKubeconfig(path, 'it is not a single YAML document')
  const entryOf = (kind: 'user' | 'cluster', name: string): YAMLMap => {
    const list = document.get(`${kind}s`)
    const entries = isSeq(list) ? list.items.filter((item) => isMap(item)) : []
    const found = entries.find((entry) => entry.get('name') === name)?.get(kind)
    // An edit of an anchor would change other entries too, and a merge key would bring back a field that is removed.
    if (isMap(found) && !found.anchor && !found.has('<<')) return found
    throw badKubeconfig(path, `${kind} ${quoted(name)} is written with a YAML anchor or alias`, 'Write it out in full.')
  }
  for (const user of names.map((name) => entryOf('user', name))) {
    embed(user, 'client-certificate', pair.certificate)
    embed(user, 'client-key', pair.key)
  }
  for (const [name, pem] of cas) embed(entryOf('cluster', name), 'certificate-authority', pem)
  if (text.trimStart().startsWith('{')) return `${JSON.stringify(document, null, 2)}\n`
  return document.toString({ lineWidth: 0, indentSeq: false })
}

function embed(entry: YAMLMap, field: string, pem: string): void {
  entry.delete(field)
  entry.set(`${field}-data`, new Scalar(Buffer.from(pem).toString('base64')))
}
