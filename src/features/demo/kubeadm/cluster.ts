import type { SandboxNode } from '../node.js'
import type { Ports } from '../ports.js'
import { ApiServer, LOOPBACK_NAME } from './api-server.js'
import { makeCas, selfSignedPair } from './certificates.js'
import { Controller } from './controller.js'
import { Etcd } from './etcd.js'
import { type ControlPlane, Member } from './member.js'
import { ClusterObjects } from './objects.js'

/** Sandbox nodes as kubeadm would set them up, with stand-ins for the control plane's four processes. */
export class KubeadmCluster {
  readonly objects: ClusterObjects

  private constructor(readonly members: readonly Member[]) {
    this.objects = new ClusterObjects(members)
  }

  static async create(nodes: readonly SandboxNode[], controlPlanes: number): Promise<KubeadmCluster> {
    const cas = await makeCas()
    const cluster = new KubeadmCluster(nodes.map((node) => new Member(node, cas)))
    for (const member of cluster.members.slice(0, controlPlanes)) {
      member.controlPlane = await cluster.makeControlPlane(member)
    }
    return cluster
  }

  get controlPlanes(): ControlPlane[] {
    return this.members.flatMap((member) => member.controlPlane ?? [])
  }

  async start(ports: Ports): Promise<void> {
    for (const pod of this.members.flatMap((member) => member.pods)) {
      for (const listener of pod.listeners) await ports.assign(listener)
    }
    const first = this.controlPlanes[0]?.apiServer
    if (!first) return
    for (const member of this.members) await member.install(first)
    this.objects.install(first)
  }

  /** As after kubeadm's year has run out and the machines have rebooted: no kubelet starts, and so no static pod. */
  async expire(members = this.members): Promise<void> {
    for (const member of members) {
      await member.age(-2)
      await member.reboot()
    }
  }

  async stop(): Promise<void> {
    await Promise.allSettled(this.members.map((member) => member.stopPods()))
  }

  private async makeControlPlane(member: Member): Promise<ControlPlane> {
    const [loopback, localhost] = await Promise.all([selfSignedPair(LOOPBACK_NAME), selfSignedPair('localhost')])
    const etcd = new Etcd(member, () => this.controlPlanes.map((each) => each.etcd))
    return {
      etcd,
      apiServer: new ApiServer(member, etcd, loopback, (request) => this.objects.answer(request, member)),
      controllerManager: new Controller(member, 'controller-manager', localhost),
      scheduler: new Controller(member, 'scheduler', localhost),
    }
  }
}
