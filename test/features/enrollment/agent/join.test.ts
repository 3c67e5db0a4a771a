import { existsSync, mkdirSync, readFileSync, readlinkSync, rmSync, statSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { expect, test } from 'vitest'
import { parse } from 'yaml'
import { prepareClient } from '../../../../src/features/enrollment/agent/client-credentials.js'
import { awaitNode, startWithKubeadm } from '../../../../src/features/enrollment/agent/join.js'
import { clusterPki, nodeObject, signClientRequest, startApiServer } from '../../../support/api-server.js'
import { scratch, snapshot } from '../../../support/cli.js'
import { opensslKey, opensslRequest } from '../../../support/openssl.js'

function newHost() {
  const root = scratch()
  const paths = { name: 'a', kubeconfigPath: `${root}/etc/kubelet.conf`, pkiDir: `${root}/lib/pki` }
  return { root, paths, current: `${paths.pkiDir}/kubelet-client-current.pem`, ca: `${root}/etc/pki/ca.crt` }
}

function put(path, text, mode) {
  mkdirSync(dirname(path), { recursive: true })
  writeFileSync(path, text, { mode })
}

const grantFor = (request, server = 'https://api.example.com:6443') => ({
  certificate: signClientRequest(request),
  server,
  clusterCa: clusterPki().ca.pem,
})

async function enroll(paths, server) {
  const pending = await prepareClient(paths)
  await pending.install(grantFor(pending.request, server))
}

test("the files are private, laid out for the kubelet's rotation, and log in as the node", async () => {
  const [{ paths, current, ca }, api] = [newHost(), await startApiServer()]
  await enroll(paths, api.url)
  expect(readlinkSync(current)).toMatch(/\/lib\/pki\/kubelet-client-\d{4}(-\d\d){5}\.pem$/)
  expect([current, paths.kubeconfigPath].map((path) => statSync(path).mode & 0o777)).toEqual([0o600, 0o600])
  expect(readFileSync(ca, 'utf8')).toBe(clusterPki().ca.pem)
  await expect(awaitNode(paths, 300)).rejects.toThrow('its kubelet did not register')
  api.nodes.push(nodeObject('a'))
  await awaitNode(paths, 30_000)
  expect(api.requests.at(-1).user).toBe('system:node:a')
  expect(await prepareClient(paths)).toBeUndefined()
})

test.each(['etc/kubelet.conf', 'lib/pki/kubelet-client-current.pem'])('%s is never replaced', async (file) => {
  const { root, paths } = newHost()
  const pending = await prepareClient(paths)
  put(join(root, file), 'theirs')
  const before = snapshot(root)
  expect(await prepareClient(paths)).toBeUndefined()
  await expect(pending.install(grantFor(pending.request))).rejects.toMatchObject({ code: 'credentials-exist' })
  expect(snapshot(root)).toEqual(before)
})

test('a kubeconfig whose pair is gone gets a new pair, and stays as it is, like the CA', async () => {
  const { paths, current, ca } = newHost()
  await enroll(paths)
  rmSync(readlinkSync(current))
  put(ca, 'theirs')
  const before = snapshot(dirname(paths.kubeconfigPath))
  await enroll(paths, 'https://other.example.com')
  expect(readFileSync(current, 'utf8')).toContain('PRIVATE KEY')
  expect(snapshot(dirname(paths.kubeconfigPath))).toEqual(before)
})

test('a bad grant writes nothing', async () => {
  const { root, paths } = newHost()
  const { request, install } = await prepareClient(paths)
  const good = grantFor(request)
  for (const [change, cause] of [
    [grantFor(opensslRequest(opensslKey(), '/O=system:nodes/CN=system:node:a')), 'another key'],
    [{ certificate: signClientRequest(request, ['-subj', '/O=system:nodes/CN=system:node:b']) }, 'its subject'],
    [{ certificate: '' }, 'no certificate'],
    [{ clusterCa: 'hello' }, "cluster's CA"],
    [{ server: 'http://api.example.com' }, 'HTTPS'],
    [{ server: 'https://api.example.com/\n    insecure-skip-tls-verify: true' }, 'HTTPS'],
  ]) {
    await expect(install({ ...good, ...change })).rejects.toThrow(cause)
  }
  expect(snapshot(root)).toEqual({})
})

test('an odd URL stays text in the kubeconfig', async () => {
  const { paths } = newHost()
  const server = `https://api.example.com/"},'*x,&y:`
  await enroll(paths, server)
  const [{ cluster }] = parse(readFileSync(paths.kubeconfigPath, 'utf8')).clusters
  expect(cluster).toEqual({ server, 'certificate-authority-data': expect.any(String) })
})

/** A kubeadm of scratch files, which leaves its arguments and its copy of the key. */
function withKubeadm(script = '') {
  const { root, paths } = newHost()
  const [program, copy] = [`${root}/etc/kubeadm`, `${root}/etc/bootstrap-kubelet.conf`]
  put(program, `#!/bin/sh\ncd "\${0%/*}"; echo "$*" >called; echo key >bootstrap-kubelet.conf\n${script}`, 0o755)
  return {
    paths,
    copy,
    called: `${root}/etc/called`,
    kubeadm: { ...paths, program, configPath: `${root}/config.yaml` },
  }
}

test("kubeadm starts the kubelet with the node's own kubeconfig, and its copy of the key is removed", async () => {
  const { paths, copy, called, kubeadm } = withKubeadm()
  expect(await startWithKubeadm(paths, 30_000, kubeadm)).toBe(true)
  const args = `join phase kubelet-start --discovery-file ${paths.kubeconfigPath} --node-name a\n`
  expect([readFileSync(called, 'utf8'), existsSync(copy)]).toEqual([args, false])
})

test("kubeadm's failure is quoted, with the command to run again", async () => {
  const { paths, copy, kubeadm } = withKubeadm(
    'printf "error: found multiple CRI endpoints\\nTo see the stack trace of this error\\n" >&2; exit 1',
  )
  await expect(startWithKubeadm(paths, 30_000, kubeadm)).rejects.toMatchObject({
    message: expect.stringMatching(/a is enrolled, .*multiple CRI endpoints$/),
    hint: expect.stringContaining('kubeadm join phase kubelet-start'),
  })
  expect(existsSync(copy)).toBe(false)
})

test('a kubelet with other paths, with a configuration, or without kubeadm is left alone', async () => {
  const { paths, called, kubeadm } = withKubeadm()
  expect(await startWithKubeadm({ ...paths, pkiDir: scratch() }, 30_000, kubeadm)).toBe(false)
  expect(await startWithKubeadm({ ...paths, kubeconfigPath: `${scratch()}/conf` }, 30_000, kubeadm)).toBe(false)
  expect(await startWithKubeadm(paths, 30_000, { ...kubeadm, program: `${scratch()}/kubeadm` })).toBe(false)
  put(kubeadm.configPath, '')
  expect(await startWithKubeadm(paths, 30_000, kubeadm)).toBe(false)
  expect(existsSync(called)).toBe(false)
})
