import { dirname } from 'node:path'
import { CONFLICT_MARKER } from '../../../core/folder/storage/read-errors.js'
import { InputError } from '../../../lib/errors.js'
import { lineAt, listed, NOT_TEXT, printable } from '../../../lib/text.js'
import { parseIni, SECTION } from './ansible/ini.js'
import { ansibleNodes } from './ansible/nodes.js'
import { parseTree } from './ansible/tree.js'
import { readCsv } from './csv.js'
import { findHeader } from './csv-header.js'
import { readHosts } from './hosts.js'
import { parseJsonDocuments } from './json.js'
import { isKubectlTable, KubeNodes, readKubectlTable } from './kube-nodes.js'
import { type Format, type Inventory, type ReadOptions, refusal, type SourceLocation } from './model.js'
import { readSource, statementsOf } from './source.js'
import { isMapping, parseKubectlYaml, parseYaml } from './yaml.js'

/** `path` is a file, or "-" for standard input. */
export async function readInventory(path: string, options: ReadOptions = {}): Promise<Inventory> {
  const file = path === '-' ? 'standard input' : printable(path)
  return parseInventory(await readSource(path, file), file, path === '-' ? options : { ...options, dir: dirname(path) })
}

export function parseInventory(text: string, file: string, options: ReadOptions = {}): Inventory {
  refuseUnreadable(text, file)
  const readers: Record<Format, () => Inventory> = {
    ini: () => ansibleNodes(parseIni(text, file), options),
    yaml: () => readYaml(text, file, options),
    json: () => readJson(text, file, options),
    csv: () => readCsv(text, file),
    list: () => (isKubectlTable(text, file) ? readKubectlTable(text, file) : readHosts(statementsOf(text, file))),
  }
  return refuseEmpty(readers[options.format ?? detectFormat(text, file)](), file)
}

/** Goes by content alone, because an inventory is often called "hosts", or comes through a pipe. */
function detectFormat(text: string, file: string): Format {
  if (/^\s*(?:\{(?!\{)|\[\s*[{"\]])/.test(text)) return 'json'
  if (isKubectlTable(text, file)) return 'list'
  if (findHeader(text, file)) return 'csv'
  let first = true
  for (const [statement] of statementsOf(text, file)) {
    if (first && /^(?:---|%YAML|- |\{(?!\{)|[^\s=]+ ?:(?:\s|$))/.test(statement)) return 'yaml'
    if (SECTION.test(statement) || /^[^\s#]+\s+\w+=/.test(statement)) return 'ini'
    first = false
  }
  return 'list'
}

export function refuseEmpty(inventory: Inventory, source: string): Inventory {
  if (inventory.nodes.length > 0) return inventory
  const others = listed(inventory.passedOver.map(({ name, reason }) => `${name} (${reason})`))
  const cause = others === '' ? 'has no hosts' : `has no hosts that can be nodes, only ${others}`
  throw new InputError('no-hosts', `${source} ${cause}`, 'Check that it is the right one, and is not all comments.')
}

function refuseUnreadable(text: string, file: string): void {
  const listIt = 'Run: ansible-inventory -i FILE --list | certlet node import -'
  if (text.startsWith('$ANSIBLE_VAULT;')) throw refusal({ file }, 'it is encrypted with Ansible Vault', listIt)
  if (text.startsWith('#!')) throw refusal({ file }, 'it is a program, which certlet does not run', listIt)
  if (text.includes('\0')) throw refusal({ file }, NOT_TEXT, 'From a spreadsheet, export it as CSV.')
  const marker = CONFLICT_MARKER.exec(text)
  if (!marker) return
  const line = lineAt(text, marker.index)
  throw refusal({ file, line }, 'a merge conflict is not resolved', 'Keep the right lines, and delete the markers.')
}

function readYaml(text: string, file: string, options: ReadOptions): Inventory {
  const kube = new KubeNodes()
  if (!/^(?:apiVersion|kind): +\S/m.test(text)) return readDocuments(parseYaml(text, file), file, kube, options)
  parseKubectlYaml(text, file, (object, place) => kube.addObject(object, place))
  return kube.inventory()
}

function readJson(text: string, file: string, options: ReadOptions): Inventory {
  const kube = new KubeNodes()
  const documents = parseJsonDocuments(text, file, (item, place) => kube.addObject(item, place))
  return readDocuments(documents, file, kube, options)
}

function readDocuments(documents: unknown[], file: string, kube: KubeNodes, options: ReadOptions): Inventory {
  const values = documents.flat().filter((value) => value !== null)
  if (values.length > 0 && values.every((value) => typeof value === 'string'))
    return readHosts(values.map((host): [string, SourceLocation] => [host, { file }]))
  const isKubernetes = (value: unknown) =>
    isMapping(value) && (typeof value.kind === 'string' || (isMapping(value.metadata) && 'name' in value.metadata))
  if (values.length > 0 && !values.some(isKubernetes)) return ansibleNodes(parseTree(documents, file), options)
  for (const value of values) kube.addObject(value, { file })
  return kube.inventory()
}
