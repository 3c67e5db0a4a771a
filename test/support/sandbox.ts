import {
  existsSync,
  linkSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  rmSync,
  symlinkSync,
  utimesSync,
  writeFileSync,
} from 'node:fs'
import { join } from 'node:path'
import { connect } from 'node:tls'
import { PKI_DIR } from '../../src/features/demo/kubelet.js'
import { DEFAULT_CONFIG, KUBELET_BINARY, KUBELET_CONFIG } from '../../src/features/demo/machine.js'
import { Sandbox } from '../../src/features/demo/sandbox.js'
import { Spawner } from '../../src/features/demo/spawner.js'
import { newSshKey } from '../../src/features/demo/ssh-key.js'

/** Each is a Node process, which costs more to start than the rest of a sandbox. */
const idleSpawners = []

/** Nodes node-1, node-2… with self-signed kubelets. With HOME=box.home, only --kubelet-port needs to be given. */
export async function startSandbox(count = 1, { controlPlanes = 0 } = {}) {
  const spawner = idleSpawners.pop() ?? new Spawner()
  const sandbox = await Sandbox.start(count, { spawner, controlPlanes })
  const { home, folder, cluster } = sandbox
  let closed: Promise<void> | undefined
  const close = () => (closed ??= sandbox.close().then(() => void idleSpawners.push(spawner)))
  return { home, folder, cluster, nodes: sandbox.nodes.map((node) => new TestNode(node, folder)), close }
}

/** A sandbox node, and the faults that a test can give it. */
class TestNode {
  #node
  #folder
  #choose = (onDisk) => onDisk
  #halfUpgraded = false

  constructor(node, folder) {
    this.#node = node
    this.#folder = folder
    const { name, sshPort, kubeletPort, address, machine } = node
    Object.assign(this, { name, sshPort, kubeletPort, address, root: machine.root, pkiDir: machine.path(PKI_DIR) })
    node.kubelet.choosePair = (onDisk) => {
      if (this.#halfUpgraded) machine.setKubeletFileTimes(machine.bootTime)
      this.#halfUpgraded = false
      return this.#choose(onDisk)
    }
  }

  /** Restarts by remote commands; the test's own do not count. */
  get restarts() {
    return this.#node.restarts
  }

  /** What a program needs in its environment to run on this node. */
  get env() {
    return this.#node.env
  }

  get commands() {
    return this.#node.sshd.commands
  }

  /** Emits "command" (command, channel, socket) before each remote command runs. */
  get sshd() {
    return this.#node.sshd
  }

  start = () => this.#node.kubelet.start()
  stop = () => this.#node.kubelet.stop()
  restart = () => this.#node.kubelet.restart()
  addRuntime = (unit) => this.#node.units.addRuntime(unit)
  sshdDown = () => this.sshd.listener.close()
  sshdUp = () => this.sshd.listener.open()

  /** The variables of a unit's process; if none runs, those that the next one will get. */
  environment(unit) {
    const pid = readFileSync(join(this.root, `run/${unit}.pid`), 'utf8').trim()
    if (pid === '0') return this.#node.units.environment(unit)
    const file = join(this.root, `proc/${pid}/environ`)
    const variables = existsSync(file) ? readFileSync(file, 'utf8').split('\0') : []
    return Object.fromEntries(variables.map((variable) => variable.split(/=(.*)/)))
  }

  /** The X509Certificate that a fresh handshake shows, or undefined. */
  served() {
    return new Promise((resolve) => {
      const socket = connect({ host: '127.0.0.1', port: this.kubeletPort, rejectUnauthorized: false }, () => {
        resolve(socket.getPeerX509Certificate())
        socket.destroy()
      })
      socket.on('error', () => resolve(undefined))
    })
  }

  /** The kubelet exits at start on any pair but the one that it serves now. `false` ends the fault. */
  refuseNewPairs(on = true) {
    const present = this.#node.kubelet.running?.pair
    this.#choose = (onDisk) => (!on || onDisk?.cert === present.cert ? onDisk : undefined)
  }

  /** The kubelet comes back with the pair that it serves now, whatever the files hold. `false` ends the fault. */
  keepOldPair(on = true) {
    const present = this.#node.kubelet.running?.pair
    this.#choose = (onDisk) => (on ? present : onDisk)
  }

  /** Restarts the kubelet as one that loads a changed pair by itself. */
  async reloadPairs() {
    this.#node.kubelet.reloads = true
    await this.restart()
  }

  /** `choose(onDisk, kubelet)` runs at each start; it may set the kubelet's `args`, and returns the pair to serve. */
  atStart(choose) {
    this.#choose = (onDisk) => choose(onDisk, this.#node.kubelet)
  }

  /** Each is "192.0.2.7", "192.0.2.7/24" or { cidr, device, scope, flags }. Loopback stays. */
  setAddresses(addresses) {
    const withPrefix = (text) => (text.includes('/') ? text : `${text}/${text.includes(':') ? 64 : 24}`)
    this.#node.machine.setAddresses(addresses.map((item) => (item.cidr ? item : { cidr: withPrefix(item) })))
  }

  /** Such as "v1.35.0". With `restart: false` the upgrade is half done: the old binary runs on. */
  async setVersion(version, options) {
    const { machine, kubelet } = this.#node
    if (kubelet.running) {
      const [old, exe] = [`${KUBELET_BINARY} (deleted)`, `proc/${kubelet.running.pid}/exe`].map((p) => machine.path(p))
      for (const path of [old, exe]) rmSync(path, { force: true })
      linkSync(machine.path(KUBELET_BINARY), old)
      symlinkSync(old, exe)
    }
    machine.installKubelet(version)
    await this.#changed(KUBELET_BINARY, options)
  }

  /** YAML to follow apiVersion and kind. With `restart: false` the file is newer than the process. */
  async setConfig(yaml, options) {
    this.#node.machine.write(KUBELET_CONFIG, `${DEFAULT_CONFIG}${yaml}\n`)
    await this.#changed(KUBELET_CONFIG, options)
  }

  /** Replaces all arguments, --config too, and restarts a running kubelet. */
  async setArguments(args) {
    this.#node.kubelet.args = args
    if (this.#node.kubelet.running) await this.restart()
  }

  async #changed(file, { restart = true } = {}) {
    // A minute ahead until the next start, since times are compared in whole seconds.
    const soon = Date.now() / 1000 + 60
    utimesSync(this.#node.machine.path(file), soon, soon)
    this.#halfUpgraded = true
    if (restart && this.#node.kubelet.running) await this.restart()
  }

  /** Puts a shell script first on this node's PATH. In it, `real ARG…` runs the command that it hides. */
  standIn(name, script) {
    const bin = join(this.root, 'stand-ins')
    const { env } = this.#node
    if (!existsSync(bin)) env.PATH = `${bin}:${env.PATH}`
    mkdirSync(bin, { recursive: true })
    const real = `real() { env PATH="\${PATH#*:}" ${name} "$@"; }`
    writeFileSync(join(bin, name), `#!/bin/sh\n${real}\n${script}\n`, { mode: 0o755 })
  }

  /** Moves what `date` prints by this many seconds. */
  skewClock(seconds) {
    const at = `at=$(($(real +%s) + ${seconds}))`
    this.standIn('date', `${at}\nreal -d "@$at" "$@" 2>/dev/null || real -r "$at" "$@"`)
  }

  hideOpenssl() {
    const { env } = this.#node
    const own = env.PATH.split(':').filter((dir) => dir.startsWith(this.#folder))
    const mirror = join(this.#folder, 'without-openssl')
    if (mkdirSync(mirror, { recursive: true })) {
      const dirs = env.PATH.split(':').filter((dir) => !own.includes(dir) && existsSync(dir))
      const tools = new Map(dirs.reverse().flatMap((dir) => readdirSync(dir).map((name) => [name, join(dir, name)])))
      tools.delete('openssl')
      for (const [name, path] of tools) symlinkSync(path, join(mirror, name))
    }
    env.PATH = [...own, mirror].join(':')
  }

  /** As after a reinstall; known_hosts keeps the old key. Returns the line that would replace it. */
  newHostKey() {
    this.sshd.hostKey = newSshKey()
    return `[127.0.0.1]:${this.sshPort} ${this.sshd.hostKey.public}`
  }

  /** Cuts the connection once, at the Nth command from now: "during" it, once its input is in, or "before" it runs. */
  dropAtCommand(nth, when = 'during') {
    const target = this.commands + nth
    this.sshd.on('command', (_command, channel, socket) => {
      if (this.commands !== target) return
      if (when === 'before') socket.destroy()
      else channel.once('end', () => socket.destroy())
    })
  }
}
