import { createInterface } from 'node:readline'
import { execa } from 'execa'
import { onTestFinished } from 'vitest'
import { eventually, type Host } from '../hosts.js'
import { apply, kubectl } from '../kubernetes.js'

// A restarted kubelet holds a pod unready until its probe has passed. This one takes 10 s more than the default
// --settle, so that settling alone would let two pods be unready together. Only its very first run is quick.
const PROBE = '#!/bin/sh\n[ ! -e /probed ] || sleep 25; touch /probed; echo Content-Type: text/plain; echo'
const SERVER = 'mkdir -p /www/cgi-bin; echo "$PROBE" >/www/cgi-bin/ready; chmod -R +x /www; exec httpd -fp 8080 -h /www'
const labelled = (name: string) => ({ name, labels: { app: 'slow' } })

function podOn({ name }: Host) {
  const container = {
    name: 'slow',
    image: 'lab.invalid/busybox:latest',
    imagePullPolicy: 'Never',
    command: ['sh', '-ec', SERVER],
    env: [{ name: 'PROBE', value: PROBE }],
    readinessProbe: { httpGet: { path: '/cgi-bin/ready', port: 8080 }, periodSeconds: 1, timeoutSeconds: 120 },
  }
  const spec = { nodeName: name, hostNetwork: true, terminationGracePeriodSeconds: 1, containers: [container] }
  return { apiVersion: 'v1', kind: 'Pod', metadata: labelled(`slow-${name}`), spec }
}

/** Starts a Service with no pods. */
export async function startSlowService() {
  const spec = { selector: { app: 'slow' }, ports: [{ port: 8080 }] }
  await apply({ apiVersion: 'v1', kind: 'Service', metadata: labelled('slow'), spec })

  // A watch, because polling could miss a short dip. From version 0: on the lab's etcd, "get --watch" ends after 3 s.
  const query = 'watch=1&resourceVersion=0&labelSelector=kubernetes.io/service-name=slow'
  const path = `/apis/discovery.k8s.io/v1/namespaces/default/endpointslices?${query}`
  const watch = execa('kubectl', ['get', '--raw', path], { stdin: 'ignore', stderr: 'inherit', reject: false })
  onTestFinished(async () => {
    watch.kill()
    await kubectl('delete', 'service,pod', '--selector=app=slow', '--wait=false')
  })

  const slices = new Map<string, string[]>()
  const wereReady = new Set<string>()
  /** At every change of the endpoints, the nodes whose replica was ready once and is not now. */
  const unready: string[][] = []
  createInterface(watch.stdout).on('line', (text) => {
    const { metadata, endpoints } = JSON.parse(text).object
    const names = (endpoints ?? []).filter(({ conditions }) => conditions.ready).map(({ nodeName }) => nodeName)
    slices.set(metadata.name, names)
    const ready = [...slices.values()].flat()
    for (const name of ready) wereReady.add(name)
    unready.push([...wereReady].filter((name) => !ready.includes(name)))
  })

  async function addReplicas(...nodes: Host[]): Promise<void> {
    await apply(...nodes.map(podOn))
    await eventually(() => nodes.every(({ name }) => wereReady.has(name)), 'the new endpoints to be ready', 120_000)
  }
  return { unready, addReplicas }
}
