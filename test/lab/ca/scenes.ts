// What the tiers for the cluster's CAs share.
import { cpSync, readdirSync, readFileSync } from 'node:fs'
import { execa } from 'execa'
import { expect } from 'vitest'
import { cli, scratch } from '../../support/cli.js'
import { eventually, type Host, host } from '../hosts.js'
import { expectKubeadmToAgree, expectSoundAndServed, expectWorking, KUBERNETES, PKI } from '../pki.js'
import { certlet, through } from '../pki-scenes.js'
import {
  adoptAdminConf,
  CA_NAMES,
  type Cas,
  casOf,
  certificatesIn,
  expectEveryCopyToHold,
  keyFilesOf,
  loginOf,
  publicKeyOf,
} from './copies.js'

export const EXTEND = `cluster ca extend ${through(host(1))}`
export const ROTATE = `cluster ca rotate ${through(host(1))}`

/** certlet on a machine that has only the SSH key. */
export function anotherMachine(env = {}) {
  const home = scratch()
  cpSync(`${process.env.HOME}/.ssh`, `${home}/.ssh`, { recursive: true })
  return cli({ env: { CERTLET_SETTLE: undefined, HOME: home, ...env } })
}

/** Runs a command from a new machine, and logs what its operator sees. It must leave no file there. */
export async function operate(line: string, env = {}) {
  const [machine, started] = [anotherMachine(env), Date.now()]
  const { exitCode, all: output } = await machine.start(line, {}, { all: true })
  console.log(`$ certlet ${line}\n${output}\n(exit ${exitCode} after ${Math.round((Date.now() - started) / 1000)} s)`)
  expect(readdirSync(machine.dir)).toEqual([])
  return { exitCode, output: String(output) }
}

export async function succeeds(line: string, env = {}): Promise<string> {
  const { exitCode, output } = await operate(line, env)
  expect(exitCode, line).toBe(0)
  return output
}

export async function fails(line: string, env = {}): Promise<string> {
  const { exitCode, output } = await operate(line, env)
  expect(exitCode, line).toBeGreaterThan(0)
  return output
}

export const stage = async (): Promise<string | undefined> =>
  (await certlet.json(`cluster status ${through(host(1))}`)).caRotation?.stage

/** Reads a file under /etc/kubernetes without starting a process, so that it can be polled often. */
export const peek = ({ name }: Host, file: string) =>
  readFileSync(`${process.env.LAB}/hosts/${name}/upper${KUBERNETES}/${file}`, 'utf8')

/** Kills a command as soon as it has changed that file. The host's transaction is then still under way. */
export async function killOnChange(line: string, node: Host, file: string): Promise<void> {
  const before = peek(node, file)
  const running = anotherMachine().start(line, {}, { all: true })
  const isOver = () => running.exitCode !== null || peek(node, file) !== before
  await eventually(isOver, `${file} to change on ${node.name}`, 600_000, 20).finally(() => running.kill('SIGKILL'))
  const { signal, all } = await running
  console.log(`$ certlet ${line}\n${all}\n(killed once ${file} had changed on ${node.name})`)
  expect(signal).toBe('SIGKILL')
}

/** Takes a worker off the network and stops its kubelet, until the returned function is called. */
export async function switchOff(node: Host) {
  await node.sh('systemctl stop kubelet')
  await execa('ip', ['link', 'set', node.name, 'down'])
  return async () => {
    await execa('ip', ['link', 'set', node.name, 'up'])
    await execa('ip', ['neighbour', 'flush', 'to', node.address])
    await node.sh('systemctl start kubelet')
  }
}

/** Resets each open connection to an API server or etcd at its next use. A CA's dates count only for a new one. */
export async function resetConnections(node: Host): Promise<void> {
  const sockets = await node.sh("ss -Htn state established '( dport = 6443 or dport = 2379 )' | awk '{print $3}'")
  const ports = new Set(sockets.split('\n').map((socket) => socket.split(':').at(-1)))
  const rule = `tcp sport { ${[...ports]} } tcp dport { 6443, 2379 } reject with tcp reset`
  await node.sh(`nft 'table inet stale { chain output { type filter hook output priority 0; ${rule}; }; }'`)
}

/** Whether openssl, trusting only this CA, accepts an API server. */
export async function isVerifiedBy(cas: Cas, plane: Host): Promise<boolean> {
  const script = `echo '${cas.kubernetes}' >/run/lab-ca.crt
    openssl s_client -connect ${plane.address}:6443 -verify_return_error -no-CApath -no-CAstore -CAfile /run/lab-ca.crt </dev/null`
  return plane.sh(script).then(Boolean, () => false)
}

/** Every leaf of a control plane is sound, and comes from these CAs. */
async function expectLeavesFrom(cas: Cas, plane: Host): Promise<void> {
  await expectSoundAndServed(plane)
  const files = await plane.sh(`for file in ${PKI}/*.crt ${PKI}/etcd/*.crt; do openssl x509 -in $file; done
    sed -n 's/^ *client-certificate-data: //p' ${KUBERNETES}/*.conf | base64 -d`)
  const isFromCas = (leaf) => Object.values(cas).some(({ publicKey }) => leaf.verify(publicKey))
  const others = certificatesIn(files).filter((leaf) => !isFromCas(leaf))
  expect(others.map(({ subject }) => subject)).toEqual([])
}

/** The cluster works, `cas` has signed every leaf and login, and every copy holds `cas` and `alsoTrusted`. */
export async function expectClusterOn(cas: Cas, planes: Host[], workers: Host[], ...alsoTrusted: Cas[]): Promise<void> {
  await adoptAdminConf(planes[0])
  for (const plane of planes) {
    await expectWorking(plane)
    await expectLeavesFrom(cas, plane)
    await expectKubeadmToAgree(plane)
  }
  for (const node of [...planes, ...workers]) {
    const login = await loginOf(node)
    expect(login.verify(cas.kubernetes.publicKey), `the login of ${node.name}, from ${login.issuer}`).toBe(true)
  }
  await expectEveryCopyToHold([...planes, ...workers], cas, ...alsoTrusted)
}

/** A control plane's CAs, of which exactly those named have another key than before. */
export async function replacedCas(plane: Host, before: Cas, names = CA_NAMES): Promise<Cas> {
  const after = await casOf(plane)
  expect(CA_NAMES.filter((name) => publicKeyOf(after[name]) !== publicKeyOf(before[name]))).toEqual(names)
  return after
}

/** No host holds a key of `dropped`, unless `kept` has the same. */
export async function expectKeysGone(nodes: Host[], dropped: Cas, kept: Cas): Promise<void> {
  for (const name of CA_NAMES) {
    expect(await keyFilesOf(nodes[0], kept[name])).not.toEqual([])
    if (publicKeyOf(dropped[name]) === publicKeyOf(kept[name])) continue
    for (const node of nodes) expect(await keyFilesOf(node, dropped[name]), `${name} on ${node.name}`).toEqual([])
  }
}
