// Finds every copy of a cluster's CAs, and their keys, without certlet.
import { createHash, X509Certificate } from 'node:crypto'
import { writeFileSync } from 'node:fs'
import { expect } from 'vitest'
import { parse } from 'yaml'
import type { Host } from '../hosts.js'
import { kubectl } from '../kubernetes.js'
import { KUBELET_LOGIN, KUBERNETES, PKI } from '../pki.js'

/** By the name that `--ca` takes: the file, less its extension. */
const FILES = { kubernetes: 'ca', etcd: 'etcd/ca', 'front-proxy': 'front-proxy-ca' }

export type CaName = keyof typeof FILES
export type Cas = Record<CaName, X509Certificate>
export const CA_NAMES = Object.keys(FILES) as CaName[]

export const certificatesIn = (text: string) =>
  (text.match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g) ?? []).map(
    (pem) => new X509Certificate(pem),
  )

export const publicKeyOf = (ca: X509Certificate) => String(ca.publicKey.export({ type: 'spki', format: 'pem' })).trim()

/** As `kubeadm join` takes it. */
export function discoveryHash(ca: X509Certificate): string {
  const key = ca.publicKey.export({ type: 'spki', format: 'der' })
  return `sha256:${createHash('sha256').update(key).digest('hex')}`
}

/** The first certificate of each CA's file, which is the one that kubeadm signs with. */
export async function casOf(plane: Host): Promise<Cas> {
  const read = async (name: CaName) => [name, new X509Certificate(await plane.sh(`cat ${PKI}/${FILES[name]}.crt`))]
  return Object.fromEntries(await Promise.all(CA_NAMES.map(read)))
}

export const loginOf = async (node: Host) => new X509Certificate(await node.sh(`cat ${KUBELET_LOGIN}`))

/** Gives kubectl a control plane's present admin.conf. */
export async function adoptAdminConf(plane: Host): Promise<void> {
  writeFileSync(process.env.KUBECONFIG, await plane.sh(`cat ${KUBERNETES}/admin.conf`))
}

interface Copy {
  name: CaName
  place: string
  text: string
}

const caOfKubeconfig = (text: string) => atob(parse(text).clusters[0].cluster['certificate-authority-data'])

async function copiesOn(node: Host): Promise<Copy[]> {
  const files = CA_NAMES.map((name) => `${PKI}/${FILES[name]}.crt`)
  const output = await node.sh(`tail -v -n +1 ${files.join(' ')} ${KUBERNETES}/*.conf 2>/dev/null || :`)
  return [...output.matchAll(/^==> (\S+) <==\n(.*?)(?=^==> |$(?!\n))/gms)].map(([, path, text]) => ({
    name: CA_NAMES[files.indexOf(path)] ?? 'kubernetes',
    place: `${node.name}:${path}`,
    text: path.endsWith('.conf') ? caOfKubeconfig(text) : text,
  }))
}

export async function publishedCopies(): Promise<Copy[]> {
  const { items } = JSON.parse(await kubectl('get', 'configmaps', '--all-namespaces', '--output=json'))
  return items.flatMap(({ metadata, data }): Copy[] => {
    const place = `${metadata.namespace}/${metadata.name}`
    if (metadata.name === 'kube-root-ca.crt') return [{ name: 'kubernetes', place, text: data['ca.crt'] }]
    if (metadata.name === 'cluster-info') return [{ name: 'kubernetes', place, text: caOfKubeconfig(data.kubeconfig) }]
    if (metadata.name !== 'extension-apiserver-authentication') return []
    return [
      { name: 'kubernetes', place, text: data['client-ca-file'] },
      { name: 'front-proxy', place, text: data['requestheader-client-ca-file'] },
    ]
  })
}

const describe = (cas: X509Certificate[]) =>
  [...new Set(cas.map(({ subject, validTo, fingerprint }) => `${subject}, ${validTo}, ${fingerprint}`))].sort()

/** Each copy, on these hosts and in the API, holds its CA from each of `sets` and nothing else. */
export async function expectEveryCopyToHold(nodes: Host[], ...sets: Cas[]): Promise<void> {
  const copies = (await Promise.all([...nodes.map(copiesOn), publishedCopies()])).flat()
  const byPlace = (content: (copy: Copy) => X509Certificate[]) =>
    Object.fromEntries(copies.map((copy) => [`${copy.name} in ${copy.place}`, describe(content(copy))]))
  const found = byPlace(({ text }) => certificatesIn(text))
  expect(found).toEqual(byPlace(({ name }) => sets.map((cas) => cas[name])))
  for (const { name } of nodes) expect(found).toHaveProperty([`kubernetes in ${name}:${KUBERNETES}/kubelet.conf`])
}

/** The files of a host that hold this CA's private key. */
export async function keyFilesOf(node: Host, ca: X509Certificate): Promise<string[]> {
  const found = await node.sh(`for file in $(grep -rls 'PRIVATE KEY' ${KUBERNETES} /var/lib/kubelet/pki); do
    [ "$(openssl pkey -in "$file" -pubout 2>/dev/null)" != '${publicKeyOf(ca)}' ] || echo "$file"
  done`)
  return found.split('\n').filter(Boolean)
}

export const manifestsOf = (planes: Host[]) =>
  Promise.all(planes.map((node) => node.sh(`cd ${KUBERNETES}/manifests; ls -A; cat *`)))
