// What certlet foretells of a restart, against what the real kubelet then does.
import { beforeAll, expect, onTestFinished, test } from 'vitest'
import { clientPair, embedding, inspect, KUBECONFIG } from '../../support/kubelet-files.js'
import { eventually, host } from '../hosts.js'

const node = host(2)
const CONFIG = '/var/lib/kubelet/config.yaml'
const FILES = `${KUBECONFIG} ${CONFIG} /etc/kubernetes/run-kubelet /etc/kubernetes/pki/ca.crt`
const expired = embedding(clientPair(-1))
const EMBED_EXPIRED = `sed -i -e 's|client-certificate:.*|client-certificate-data: ${expired['client-certificate-data']}|' \\
  -e 's|client-key:.*|client-key-data: ${expired['client-key-data']}|' ${KUBECONFIG}`
const foretell = () => inspect({}, ['on', node.name, 'sh']).kubelet.startProblem?.cause

/** Whether it opens its port again, or exits. */
async function comesBack() {
  await node.sh('systemctl restart kubelet')
  const state =
    'if ss -Hltn sport = :10250 | grep -q .; then echo up; elif ! systemctl is-active kubelet >/dev/null; then echo down; fi'
  return (await eventually(() => node.sh(state), 'the kubelet to listen or exit')) === 'up'
}

beforeAll(() => node.sh(`tar -cPf /run/start-files.tar ${FILES}`))

test.for([
  ['an expired login', EMBED_EXPIRED, 'embeds a client certificate that expired'],
  [
    'an expired login and a bootstrap kubeconfig',
    `cp ${KUBECONFIG} /etc/kubernetes/bootstrap-kubelet.conf; ${EMBED_EXPIRED}`,
  ],
  ['an expired login and no bootstrap flag', EMBED_EXPIRED, undefined, 's/--bootstrap-kubeconfig=[^ ]*//'],
  [
    'another key',
    `sed -i 's|client-key:.*|client-key-data: ${expired['client-key-data']}|' ${KUBECONFIG}`,
    'is not its',
  ],
  ['no client CA', 'rm /etc/kubernetes/pki/ca.crt', 'ca.crt is missing'],
  ['a damaged configuration', `echo 'a: [' >>${CONFIG}`, 'is not valid YAML'],
  [
    'a list that is not indented',
    `printf 'tlsCipherSuites: [\\nTLS_AES_128_GCM_SHA256,\\nTLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256\\n]\\n' >>${CONFIG}`,
  ],
  [
    'a damaged drop-in in a subfolder',
    'mkdir /run/k.d/a; echo "a: [" >/run/k.d/a/b.conf',
    'b.conf is not valid YAML',
    's|--config=|--config-dir=/run/k.d &|',
  ],
])('a restart with %s ends as foretold', async ([, breakIt, cause, flags]) => {
  onTestFinished(async () => {
    await node.sh('tar -xPf /run/start-files.tar; rm -rf /etc/kubernetes/bootstrap-kubelet.conf /run/k.d')
    expect(await comesBack()).toBe(true)
  })
  if (flags) {
    await node.sh(`mkdir /run/k.d; sed -i '${flags}' /etc/kubernetes/run-kubelet`)
    await comesBack()
  }
  expect(foretell()).toBeUndefined()
  await node.sh(breakIt)
  expect(foretell()).toEqual(cause && expect.stringContaining(cause))
  expect(await comesBack()).toBe(cause === undefined)
})
