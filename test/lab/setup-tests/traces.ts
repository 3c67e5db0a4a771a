// What a cluster and its hosts hold, to show that a command changed nothing or left nothing.
import { existsSync } from 'node:fs'
import { execa } from 'execa'
import { parse } from 'yaml'
import type { Host } from '../hosts.js'
import { kubectl, MANIFEST } from '../kubernetes.js'

/** Kubernetes keeps an Event for an hour, and a kubelet may write one after its pod is gone. */
const NOT_COMPARED = /^(events|componentstatuses)\b/

async function allObjects() {
  const kinds = (await kubectl('api-resources', '--verbs=list', '--output=name')).split('\n')
  const wanted = kinds.filter((kind) => !NOT_COMPARED.test(kind)).join()
  return JSON.parse(await kubectl('get', wanted, '--all-namespaces', '--output=json')).items
}

const nameOf = ({ kind, metadata }) => `${kind} ${metadata.namespace ?? ''}/${metadata.name}`

/** Each object by name, less what changes by itself: its status, and a Lease's times. */
export async function objects(): Promise<Record<string, object>> {
  const described = (await allObjects()).map(({ status: _status, ...object }) => {
    const { uid, labels, annotations } = object.metadata
    const content = object.kind === 'Lease' ? {} : object
    return [nameOf(object), { ...content, metadata: { uid, labels, annotations } }]
  })
  return Object.fromEntries(described)
}

export const mentionsOfCertlet = async (): Promise<string[]> =>
  (await allObjects()).filter((object) => /certlet|kubelet-ca/i.test(JSON.stringify(object))).map(nameOf)

/** Everything that has been written to a host's /etc, /var/lib and /usr/bin, less the data of pods and of etcd. */
function findWritten({ name }: Host, ...action: string[]) {
  const skipped = ['kubelet/pods', 'kubelet/*_state', 'kubelet/device-plugins', 'etcd', 'cni']
  const pruned = skipped.flatMap((path) => ['-path', `var/lib/${path}`, '-prune', '-o'])
  const cwd = `${process.env.LAB}/hosts/${name}/upper`
  return execa('find', ['etc', 'var/lib', 'usr/bin', ...pruned, ...action], { cwd })
}

/** A folder of the machine's own counts as written once a file has come and gone in it. */
const isStockFolder = (line: string) => line.startsWith('d ') && existsSync(`/${line.slice(2)}`)

/** The type and path of each such file. A date in a name is left out, so that two hosts can be compared. */
export async function paths(node: Host): Promise<string[]> {
  const { stdout } = await findWritten(node, '-printf', '%y %p\\n')
  const inRun = await node.sh("find /run -maxdepth 2 -iname '*certlet*'")
  const lines = `${stdout}\n${inRun}`.replaceAll(/\d{4}(-\d\d){5}/g, 'DATE').split('\n')
  return [...new Set(lines.filter((line) => line && !isStockFolder(line)))].sort()
}

export async function digests(node: Host): Promise<string[]> {
  const { stdout } = await findWritten(node, '-type', 'f', '-exec', 'sha256sum', '{}', '+')
  return stdout.split('\n').sort()
}

/** The kubelet's configuration and the API server's manifest, with the host's address left out. */
export async function settings(node: Host) {
  const read = async (path: string) =>
    parse((await node.sh(`[ ! -e ${path} ] || cat ${path}`)).replaceAll(node.address, 'ADDRESS'))
  return { kubelet: await read('/var/lib/kubelet/config.yaml'), apiServer: await read(MANIFEST) }
}
