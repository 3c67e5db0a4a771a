// Reads a node's certificates. A worker takes one script. A control plane takes a second, for the files that the first has shown.
import type { Role } from '../../../core/folder/model.js'
import { type Facts, readFacts } from '../../../core/node/facts.js'
import { handshakeIfListening } from '../../../core/node/probe.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import type { Reply } from '../../../core/node/reply.js'
import type { NodeScript, Parameters } from '../../../core/node/script.js'
import { MAX_MANIFEST_BYTES } from '../../../core/node/static-pods.js'
import { CertletError } from '../../../lib/errors.js'
import { keptParameters, readKeptFiles } from '../ca/kept.js'
import keptSource from '../ca/kept.sh?raw'
import type { Leaf, NodePki } from '../model.js'
import { controlPlaneMentions, copiesOf, kubeletMentions, readCaKeys } from './ca-copies.js'
import { type CaFileLayout, locateCaFiles, readCsrSigning } from './ca-layout.js'
import { readCas, readKubeletCa } from './cas.js'
import {
  componentFault,
  etcdConfigOf,
  type FoundComponent,
  isPlainEtcdUnit,
  readComponents,
  withFlags,
} from './components.js'
import componentsSource from './components.sh?raw'
import filesSource from './files.sh?raw'
import { readEtcdConfig } from './flags.js'
import { type Layout, layoutOf } from './layout.js'
import { readPair } from './leaves.js'
import { readComponentLogin, readKubeletLogin } from './logins.js'
import { isMissing } from './reported.js'

const WORKER: NodeScript = { entry: 'inspect_kubelet_login', uses: ['inspect', 'process'], sources: [filesSource] }
const CONTROL_PLANE: NodeScript = {
  entry: 'inspect_components',
  uses: ['inspect', 'process', 'static-pods'],
  sources: [filesSource, componentsSource],
}
const ETCD_CONFIG: NodeScript = { entry: 'read_etcd_config', uses: ['kubeconfig'], sources: [componentsSource] }
const FILES: NodeScript = {
  entry: 'inspect_files',
  uses: ['kubeconfig', 'handshake'],
  sources: [filesSource, keptSource],
}

const LOOPBACK_NAME = 'apiserver-loopback-client'
/** An etcd that starts without a quorum opens its client port, and answers nothing there. */
const HANDSHAKE_SECONDS = 3

export async function inspectPki(node: RemoteNode, role: Role): Promise<NodePki> {
  const askedAt = Date.now()
  const reply = await node.run(role === 'control-plane' ? CONTROL_PLANE : WORKER, { max_bytes: MAX_MANIFEST_BYTES })
  const facts = readFacts(reply, askedAt)
  const login = readKubeletLogin(reply, clockOf(facts))
  const logins = login ? [login] : []
  const kubelet = { facts, kubeletServing: (await handshakeIfListening(node, facts))?.chain[0] }
  if (role === 'control-plane') {
    const { mentions, ...found } = await inspectControlPlane(node, await findComponents(node, reply), facts)
    const caCopies = copiesOf([...mentions, ...kubeletMentions(reply)])
    return { ...kubelet, ...found, caCopies, leaves: [...found.leaves, ...logins] }
  }
  const cas = readKubeletCa(reply.about('kubelet-login'))
  const kept = { pkiFolder: node.settings.apiServerPkiDir, caRecord: undefined, keptKeys: [] }
  const caFiles = { caCopies: copiesOf(kubeletMentions(reply)), caKeys: [], csrSigning: undefined }
  return { ...kubelet, ...cas, ...caFiles, ...kept, leaves: logins, components: [], loopback: undefined, faults: [] }
}

async function findComponents(node: RemoteNode, reply: Reply): Promise<FoundComponent[]> {
  const components: FoundComponent[] = []
  for (const component of readComponents(reply)) {
    const file = etcdConfigOf(component)
    const config = file && (await node.run(ETCD_CONFIG, { config_file: file })).all('settings').join('')
    components.push(config ? withFlags(component, readEtcdConfig(config)) : component)
  }
  return components.filter((component) => !isPlainEtcdUnit(component))
}

async function inspectControlPlane(node: RemoteNode, components: FoundComponent[], facts: Facts) {
  const addresses = facts.addresses.map(({ address }) => address)
  const layout = layoutOf(components, node.settings.apiServerPkiDir, addresses)
  const caFiles = locateCaFiles(components, layout)
  const reply = await node.run(FILES, { ...fileParameters(layout, caFiles), ...handshakeParameters(components) })
  const leaves = readLeaves(reply, layout, components, clockOf(facts))
  const { cas, unreadableCas } = readCas(
    reply,
    layout.cas,
    leaves.map(({ ca }) => ca),
  )
  const kept = readKeptFiles(reply, layout.folder)
  const restore = 'Restore it from a backup, or copy it from another control plane.'
  return {
    ...kept,
    cas,
    unreadableCas,
    mentions: controlPlaneMentions(reply, layout, caFiles),
    caKeys: readCaKeys(reply, caFiles),
    csrSigning: readCsrSigning(reply, caFiles),
    leaves,
    components: components.map(({ pod, startedAt, ...component }) => component),
    loopback: reply.certificates('served loopback').find(({ sans }) => sans.includes(LOOPBACK_NAME)),
    faults: [
      ...components.flatMap((component) => componentFault(component) ?? []),
      ...unreadableCas.map(({ problem }) => new CertletError('unreadable-ca', problem, restore)),
      ...kept.faults,
    ],
  }
}

function readLeaves(reply: Reply, layout: Layout, components: readonly FoundComponent[], now: Date): Leaf[] {
  const pairs = layout.pairs
    .filter(({ path, isRequired }) => isRequired || !isMissing(reply.about(`certificate ${path}`)))
    .map((location) => readPair(reply, location))
  const logins = layout.kubeconfigs
    .filter(({ path, isRequired }) => isRequired || !isMissing(reply.about(`kubeconfig ${path}`)))
    .flatMap((location) => {
      const startedAt = components.find(({ name }) => name === location.usedBy)?.startedAt
      return readComponentLogin(reply, location, { startedAt, now }) ?? []
    })
  return [...pairs, ...logins]
}

function fileParameters({ folder, cas, pairs, kubeconfigs }: Layout, caFiles: CaFileLayout): Parameters {
  const lines = (paths: (string | undefined)[]): string => [...new Set(paths)].join('\n').replaceAll('\0', '')
  return {
    ...keptParameters(folder),
    certificate_files: lines([
      ...cas.flatMap((ca) => [ca.path, ...ca.otherPaths]),
      ...caFiles.copies.map(({ path }) => path),
      ...caFiles.signers.map(({ certificatePath }) => certificatePath),
      ...pairs.map(({ path }) => path),
    ]),
    key_files: lines([
      ...cas.flatMap(({ keyPaths }) => keyPaths),
      ...caFiles.keyPaths,
      ...pairs.map(({ keyPath }) => keyPath),
    ]),
    kubeconfigs: lines(kubeconfigs.map(({ path }) => path)),
    mounted_kubeconfigs: lines(kubeconfigs.map(({ path, mountedPath }) => mountedPath && `${mountedPath}\t${path}`)),
  }
}

/** The port of a process that is down is not dialled: whatever answers there is something else. */
function handshakeParameters(components: readonly FoundComponent[]): Parameters {
  const [api, etcd] = ['kube-apiserver', 'etcd'].map((name) => components.find((one) => one.name === name && one.pid))
  return {
    api_address: api?.address ?? '',
    etcd_address: etcd?.address ?? '',
    etcd_peer_address: etcd?.peerAddress ?? '',
    loopback_name: LOOPBACK_NAME,
    handshake_seconds: HANDSHAKE_SECONDS,
  }
}

const clockOf = ({ clockSkewMs }: Facts): Date => new Date(Date.now() + clockSkewMs)
