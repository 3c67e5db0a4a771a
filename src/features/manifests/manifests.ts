import { existsSync, readFileSync, statSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { type Document, parseDocument, Scalar, stringify } from 'yaml'
import { makeFolder, writeDurably } from '../../core/folder/storage/durable.js'
import { unreadable } from '../../core/folder/storage/read-errors.js'
import { InputError } from '../../lib/errors.js'
import { readTemplate } from '../../lib/templates.js'
import { decodeText, listed, printable } from '../../lib/text.js'
import { checkFlags, LOCAL_IMAGE, type ManifestFlags, OWN_NAMESPACE } from './flags.js'
import { KUSTOMIZATION, kustomize, type Manifest } from './kustomize.js'

/** `files` are by path, and kustomize builds `objects` from them alone. */
export function makeManifests(flags: ManifestFlags): { files: Map<string, string>; objects: Manifest[] } {
  const args = checkFlags(flags)
  // The pod's flags are allowed with --tenant-rbac, so that one command line works both with and without it.
  const customized = flags['tenant-rbac']
    ? customizedFiles({ ...flags, namespace: undefined, image: undefined }, 'tenant', [])
    : customizedFiles(flags, flags.overlay, args)
  const files = new Map<string, string>()
  const read = (path: string): string => {
    const text = customized.get(path) ?? template(path)
    files.set(path, text)
    return text
  }
  return { objects: kustomize(read, '.'), files }
}

/** kubectl reads a mix of YAML 1.1 and 1.2, so strings that either version would misread are quoted: no, 0o17. */
const FOR_KUBECTL = { version: '1.1', compat: 'core', lineWidth: 0 } as const

export function toStream(objects: readonly Manifest[]): string {
  return objects.map((object) => stringify(object, FOR_KUBECTL)).join('---\n')
}

const template = (path: string): string => readTemplate(`kubernetes/${path}`)
const quotedScalar = (value: string): Scalar => Object.assign(new Scalar(value), { type: Scalar.QUOTE_DOUBLE })

/** The files that differ from the templates. The bases never do. */
function customizedFiles(flags: ManifestFlags, overlay: string, args: readonly string[]): Map<string, string> {
  const { service, namespace, image } = flags
  const folder = `${service}/${overlay}`
  const edited = new Map<string, Document>()
  const edit = (name: string): Document => {
    const document = edited.get(name) ?? parseDocument(template(`${folder}/${name}`))
    edited.set(name, document)
    return document
  }
  const kustomization = edit(KUSTOMIZATION)
  if (namespace !== undefined && overlay === 'isolated') kustomization.set('namespace', quotedScalar(namespace))
  if (namespace !== undefined && overlay === 'default' && namespace !== OWN_NAMESPACE) {
    edit('namespace.yaml').setIn(['metadata', 'namespace'], quotedScalar(namespace))
  }
  // kustomize would write a subject's namespace bare, and one such as "123" would turn into a number.
  if (service === 'signer' && namespace !== undefined && stringify(namespace, FOR_KUBECTL).trim() !== namespace) {
    const patch = `- {op: add, path: /subjects/0/namespace, value: ${JSON.stringify(namespace)}}`
    for (const kind of ['RoleBinding', 'ClusterRoleBinding'])
      kustomization.addIn(['patches'], { target: { kind }, patch })
  }
  if (image !== undefined) kustomization.set('images', [{ name: LOCAL_IMAGE, newName: quotedScalar(image) }])
  if (flags['approve-only']) kustomization.set('components', ['../approve-only'])

  const { apiVersion, kind } = kustomization.toJS()
  const files = new Map([[KUSTOMIZATION, stringify({ apiVersion, kind, resources: [folder] })]])
  if (args.length > 0) {
    const patch = { target: { kind: 'Deployment', name: `certlet-${service}` }, path: 'flags.yaml' }
    if (kustomization.has('patches')) kustomization.addIn(['patches'], patch)
    else kustomization.set('patches', [patch])
    const add = (word: string) =>
      `- {op: add, path: /spec/template/spec/containers/0/args/-, value: ${JSON.stringify(word)}}\n`
    files.set(`${folder}/${patch.path}`, `# More flags for "certlet serve ${service}".\n${args.map(add).join('')}`)
  }
  for (const [name, document] of edited) {
    files.set(`${folder}/${name}`, document.toString({ lineWidth: 0, flowCollectionPadding: false }))
  }
  return files
}

/** Checks every file before it writes any. Returns the files that it created or changed. */
export function writeManifests(folder: string, files: Map<string, string>, force: boolean): string[] {
  const differing = [...files].filter(([path, wanted]) => readExisting(join(folder, path)) !== wanted)
  const changed = differing.map(([path]) => join(folder, path)).filter(existsSync)
  if (changed.length > 0 && !force) {
    const cause = `this would replace ${printable(listed(changed, 5))}`
    throw new InputError('file-exists', cause, 'Name another folder, or replace those files with --force.')
  }
  for (const [path, wanted] of differing) {
    makeFolder(dirname(join(folder, path)))
    writeDurably(join(folder, path), wanted)
  }
  return differing.map(([path]) => path).sort()
}

function readExisting(path: string): string | undefined {
  let nearest = path
  while (!existsSync(nearest)) nearest = dirname(nearest)
  const found = statSync(nearest)
  if (nearest === path ? !found.isFile() : !found.isDirectory()) {
    const cause = `${printable(nearest)} is not a ${nearest === path ? 'plain file' : 'folder'}`
    throw new InputError('bad-output', cause, 'Name another folder.')
  }
  try {
    return nearest === path ? decodeText(readFileSync(path)) : undefined
  } catch (error) {
    throw unreadable(printable(path), error)
  }
}
