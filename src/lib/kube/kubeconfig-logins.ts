// The client certificates in a kubeconfig.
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

/** The users that log in with a certificate. As in kubectl, the first file that has a name gives its entry. */
export async function loginsOf(files: readonly KubeconfigFile[], context?: string): Promise<KubeconfigLogin[]> {
  const chosen = context || files.map((file) => file['current-context']).find(Boolean)
  const entry = files.flatMap(({ contexts }) => contexts ?? []).find(({ name }) => name === chosen)
  const seen = new Set<string>()
  const logins: KubeconfigLogin[] = []
  for (const { path, users } of files) {
    for (const { name, user } of users ?? []) {
      const found = seen.has(name) ? undefined : await readChain(path, name, user)
      seen.add(name)
      if (found) logins.push({ file: path, user: name, isCurrent: name === textAt(entry, 'context', 'user'), ...found })
    }
  }
  return logins
}

async function readChain(path: string, name: string, user: unknown) {
  const value = {
    'client-certificate': textAt(user, 'client-certificate'),
    'client-certificate-data': textAt(user, 'client-certificate-data'),
  }
  try {
    const where = `${path}, user ${quoted(name)}`
    const pem = await pemOf({ value, where, dir: dirname(resolve(path)) }, 'client-certificate')
    return pem === undefined ? undefined : { chain: parseCertificates(pem), problem: undefined }
  } catch (error) {
    return { chain: [], problem: messageOf(error) }
  }
}

/** The kubeconfig's text, with this certificate and key (PEM) embedded for the named users. All else stays. */
export function withLogin(
  { path, text }: { path: string; text: string },
  names: readonly string[],
  pair: { certificate: string; key: string },
): string {
  const document = parseYamlDocument(text, { uniqueKeys: false, logLevel: 'error' })
  if (document.errors.length > 0) throw badKubeconfig(path, 'it is not a single YAML document')
  const users = document.get('users')
  const entries = isSeq(users) ? users.items.filter((item) => isMap(item)) : []
  for (const name of names) {
    const user = entries.find((entry) => entry.get('name') === name)?.get('user')
    // An edit of an anchor would change other users too, and a merge key would bring back a field that is removed.
    if (!isMap(user) || user.anchor || user.has('<<'))
      throw badKubeconfig(path, `user ${quoted(name)} is written with a YAML anchor or alias`, 'Write it out in full.')
    embed(user, 'client-certificate', pair.certificate)
    embed(user, 'client-key', pair.key)
  }
  if (text.trimStart().startsWith('{')) return `${JSON.stringify(document, null, 2)}\n`
  return document.toString({ lineWidth: 0, indentSeq: false })
}

function embed(user: YAMLMap, field: string, pem: string): void {
  user.delete(field)
  user.set(`${field}-data`, new Scalar(Buffer.from(pem).toString('base64')))
}
