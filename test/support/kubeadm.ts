import { X509Certificate } from 'node:crypto'
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { onTestFinished } from 'vitest'
import { cli } from './cli.js'
import { startSandbox } from './sandbox.js'

/**
 * Sandbox nodes as a kubeadm cluster, until the test ends: node-1… are the control planes, and the workers follow.
 * `certlet` has no folder, and `named` is "--control-plane node-1 …" for all of them.
 */
export async function kubeadmCluster(size) {
  const cluster = await startKubeadmCluster(size)
  onTestFinished(cluster.close)
  return cluster
}

/** The same, for several tests to share. Call `close` after them. */
export async function startKubeadmCluster({ controlPlanes = 1, workers = 0 } = {}) {
  const box = await startSandbox(controlPlanes + workers, { controlPlanes })
  const { members, objects } = box.cluster
  const nodes = box.nodes.map((node, index) => Object.assign(node, clusterParts(members[index])))
  const planes = nodes.slice(0, controlPlanes)
  return {
    box,
    close: box.close,
    nodes,
    controlPlanes: planes,
    cp: nodes[0],
    workers: nodes.slice(controlPlanes),
    worker: nodes[controlPlanes],
    /** The API's ConfigMaps and Services: a Map by path. */
    objects: objects.stored,
    certlet: cli({ env: { HOME: box.home } }),
    named: planes.map(({ name }) => `--control-plane ${name}`).join(' '),
    /** Like the lab's `expire`: all leaves have expired, and the kubelet and the static pods are down. By default, on every node. */
    expire: (...some) => box.cluster.expire((some.length > 0 ? some : nodes).map(({ member }) => member)),
  }
}

/** What a test node gains. A control plane also has `etcd`, `apiServer`, `scheduler` and `controllerManager`. */
function clusterParts(member) {
  return {
    member,
    ...member.controlPlane,
    /** A path of the node's, such as /etc/kubernetes/admin.conf, on this machine. */
    path: (path) => join(member.machine.root, path),
    write: (path, content) => writeFileSync(member.machine.path(path), content),
    /** A leaf on disk, by kubeadm's name, as an X509Certificate. Undefined if its key does not match. */
    leaf(name) {
      const pair = member.files.readLeaf(name)
      return pair && new X509Certificate(pair.cert)
    },
    /** `reissue(name, { daysLeft, sans, user, group, usages, ca, isEmbedded })` writes a new pair, with an old file time. */
    reissue: (name, options) => member.reissue(name, options),
    /** Every leaf has this many days left, or below zero has expired. The processes run on, and hold those leaves. */
    age: (daysLeft) => member.age(daysLeft),
    /** Whether its Node is Ready. */
    isReady: () => member.isLoggedIn,
  }
}
