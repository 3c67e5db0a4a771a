import { homedir } from 'node:os'
import { resolve } from 'node:path'
import { isDeepStrictEqual } from 'node:util'
import { InputError } from '../../lib/errors.js'
import { quoted } from '../../lib/text.js'
import { type Endpoint, isGuestAgent } from '../../lib/transport/transport.js'
import { isAddress, normalizeName } from '../../lib/x509/names.js'
import { CONFIG, type Config, parseConfig, readConfig, writeConfigText } from './config/config-file.js'
import { withNodes } from './config/node-list.js'
import { checkNode, type Settings, VERSION } from './config/schema.js'
import { type SettingEdit, withSettings } from './config/setting-edit.js'
import { Enrollments } from './enrollments.js'
import { Ledger } from './ledger.js'
import { withFolderLock } from './lock/folder-lock.js'
import type { NodeSettings, NodeSpec } from './model.js'
import { NodeStateStore } from './node-state.js'

const NO_DIR = '/nonexistent'

/** Resolves a path from certlet.yaml, which is absolute, begins with ~, or is relative to the folder. */
export const pathIn = (dir: string, path: string): string => resolve(dir, path.replace(/^~(?=\/|$)/, homedir))

/** How to reach a node of the folder `dir`, which need not exist. */
export function endpointIn(dir: string, node: NodeSpec): Endpoint {
  // A pod goes to the Node of the entry's name, so that no certificate for one name is made on another Node.
  if (node.via === 'pod') return { via: 'pod', target: node.name }
  const { via, target, user, port, sudo, bastion, bastionUser, bastionPort } = node
  const identity = node.identity && pathIn(dir, node.identity)
  return { via, target, user, port, identity, sudo, bastion, bastionUser, bastionPort }
}

/** The operator's record of one cluster. */
export class ClusterFolder {
  readonly state: NodeStateStore
  readonly ledger: Ledger
  private readonly atStart: ReadonlyMap<string, NodeSpec>
  #enrollments: Enrollments | undefined
  private list: readonly NodeSpec[] = []
  private byName = new Map<string, NodeSpec>()
  /** Every node's target and extra SANs, built at first use. */
  private configuredNames: Set<string> | undefined

  /** Reads certlet.yaml, and writes nothing. */
  static open(dir: string): ClusterFolder {
    return new ClusterFolder(resolve(dir), readConfig(dir))
  }

  /** For a command that can do without a folder: the default settings, no nodes and no state. Only for reading. */
  static none(): ClusterFolder {
    return new ClusterFolder(NO_DIR, parseConfig(CONFIG, `version: ${VERSION}\n`))
  }

  private constructor(
    readonly dir: string,
    /** The file as it was last parsed. */
    private config: Config,
    earlier?: ClusterFolder,
  ) {
    this.state = earlier?.state ?? new NodeStateStore(dir)
    this.ledger = earlier?.ledger ?? new Ledger(dir)
    this.setNodes(config.nodes)
    this.atStart = new Map(this.byName)
  }

  /** This folder if certlet.yaml is unchanged, or else a new one that shares its node state and ledger. */
  reread(): ClusterFolder {
    const config = readConfig(this.dir, this.config)
    return this.list === config.nodes ? this : new ClusterFolder(this.dir, config, this)
  }

  /** Read at first use. A long-running service keeps and refreshes its own. */
  get enrollments(): Enrollments {
    this.#enrollments ??= new Enrollments(this.dir, this.state)
    return this.#enrollments
  }

  get exists(): boolean {
    return this.dir !== NO_DIR
  }

  get settings(): Settings {
    return this.config.settings
  }

  get nodes(): readonly NodeSpec[] {
    return this.list
  }

  find(name: string): NodeSpec | undefined {
    return this.byName.get(name) ?? this.byName.get(normalizeName(name) ?? name)
  }

  /** A node's entry as it was when the folder was opened. */
  entryAtStart(name: string): NodeSpec | undefined {
    return this.atStart.get(name)
  }

  /** A node's target, and the address at which it was last reached. */
  addressesOf(node: NodeSpec): string[] {
    const target = isGuestAgent(node.via) ? undefined : node.target
    return [target, this.lastAddressOf(node)].filter((address) => address !== undefined)
  }

  /**
   * The address to which the target last resolved, unless the target has changed or another node now has the address.
   */
  lastAddressOf(node: NodeSpec): string | undefined {
    const { address, target = this.find(node.name)?.target } = this.state.get(node.name)
    if (address === undefined || target !== node.target) return undefined
    if (address === node.target || node.extraSans.includes(address)) return address
    this.configuredNames ??= new Set(this.list.flatMap(({ target, extraSans }) => [target, ...extraSans]))
    return isAddress(node.target) || this.configuredNames.has(address) ? undefined : address
  }

  settingsOf(node: NodeSpec): NodeSettings {
    return {
      pkiDir: node.pkiDir ?? this.settings.pkiDir,
      apiServerPkiDir: node.apiServerPkiDir ?? this.settings.apiServerPkiDir,
      kubeletPort: node.kubeletPort ?? this.settings.kubeletPort,
      restartCommand: node.restartCommand ?? this.settings.restartCommand,
    }
  }

  endpointOf(node: NodeSpec): Endpoint {
    return endpointIn(this.dir, node)
  }

  /** `edit` runs under the lock, and receives the list that is now on disk. If it throws, nothing is written. */
  editNodes(edit: (nodes: readonly NodeSpec[]) => NodeSpec[] | Promise<NodeSpec[]>): Promise<void> {
    return withFolderLock(this.dir, async () => {
      const config = readConfig(this.dir, this.config)
      this.config = config
      this.setNodes(config.nodes)
      // Pass copies, so that a node that is edited in place is still seen as changed.
      const copies = config.nodes.map((node) => ({ ...node, extraSans: [...node.extraSans] }))
      const nodes = this.checked(await edit(copies))
      if (isDeepStrictEqual(nodes, config.nodes)) return
      writeConfigText(config.source.path, withNodes(config, nodes))
      this.setNodes(nodes)
    })
  }

  /** Whether certlet.yaml itself gives this setting a value, rather than leaving it to the default. */
  hasExplicitSetting(key: string): boolean {
    return !/^(~|null)?$/i.test(String(this.config.source.document.getIn(['settings', key]) ?? ''))
  }

  /** For a dry run that plans later steps: takes these as the nodes, in memory only. */
  assumeNodes(nodes: readonly NodeSpec[]): void {
    this.setNodes(nodes)
  }

  /** Sets a key under `settings`. Writes nothing if the result would be invalid. */
  setSetting(key: string, value: string | number | boolean | object): Promise<void> {
    return this.editSettings([{ path: [key], value }])
  }

  /** The settings and nodes that `edits` would lead to. */
  preview(edits: readonly SettingEdit[]): Pick<Config, 'settings' | 'nodes'> {
    return parseConfig(this.config.source.path, withSettings(this.config.source, edits))
  }

  editSettings(edits: readonly SettingEdit[]): Promise<void> {
    return withFolderLock(this.dir, () => {
      const { source } = readConfig(this.dir, this.config)
      const edited = withSettings(source, edits)
      const config = parseConfig(source.path, edited)
      if (edited !== source.text) writeConfigText(source.path, edited)
      this.config = config
      this.setNodes(config.nodes)
    })
  }

  private checked(nodes: readonly NodeSpec[]): NodeSpec[] {
    const names = new Set<string>()
    return nodes.map((given) => {
      const known = this.byName.get(given.name)
      const node = known && isDeepStrictEqual(known, given) ? known : checkNode(given)
      if (names.has(node.name))
        throw new InputError('duplicate-node', `node ${quoted(node.name)} is given twice`, 'Give each name once.')
      names.add(node.name)
      return node
    })
  }

  private setNodes(nodes: readonly NodeSpec[]): void {
    this.list = nodes
    this.configuredNames = undefined
    this.byName = new Map(nodes.map((node) => [node.name, node]))
  }
}
