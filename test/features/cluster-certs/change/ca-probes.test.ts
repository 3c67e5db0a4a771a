import { once } from 'node:events'
import { createServer } from 'node:https'
import { expect, onTestFinished, test } from 'vitest'
import { commandOf } from '../../../../src/core/node/transaction.js'
import { caProbes, chainCalls } from '../../../../src/features/cluster-certs/change/ca-probes.js'
import { CHANGE_SHELL } from '../../../../src/features/cluster-certs/change/shell.js'
import { toPem } from '../../../../src/lib/x509/certificate.js'
import { crossSign } from '../../../../src/lib/x509/issue.js'
import { filesScene, newPair, PKI } from '../files/scene.js'
import { copyEdit, NEW, NEW_CA, OLD, OLD_CA } from './cas.js'

const SERVING = newPair({ ca: NEW_CA })
const CROSS = crossSign(OLD_CA, NEW)

/** It names one list of CAs in its handshake, and lets in the clients of another. */
async function apiServer({ names, accepts = names, chain = [], ...options }) {
  const cert = toPem([SERVING.certificate, ...chain])
  const tls = { cert, key: SERVING.key, ca: toPem(names), requestCert: true, rejectUnauthorized: false, ...options }
  const server = createServer(tls, ({ socket }, response) => {
    const isKnown = accepts.some(({ publicKey }) => socket.getPeerX509Certificate()?.verify(publicKey))
    response.writeHead(isKnown ? 200 : 401).end()
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  onTestFinished(() => void server.close())
  return `127.0.0.1:${server.address().port}`
}

/** A control plane that has dropped the old CA, and still has an admin's login of it. `why` is "ok" if the probe passes. */
async function scene() {
  const { remote, write } = await filesScene()
  const earlier = newPair({ ca: OLD_CA })
  write(`${PKI}/certlet/previous/admin.conf.pem`, `replaced-by 00\n${earlier.pem}${earlier.key}`)
  write(`${PKI}/apiserver.crt`, toPem([SERVING.certificate, CROSS]))
  const { copy } = copyEdit([NEW], [], ['kube-apiserver client-ca-file'])
  const pkiAt = (address) => ({
    facts: { clockSkewMs: 0 },
    cas: [{ name: 'ca', certificates: [NEW] }],
    caCopies: [copy],
    leaves: [{ name: 'admin.conf' }, { name: 'apiserver', chain: [SERVING.certificate, CROSS] }],
    components: [{ name: 'kube-apiserver', address, flags: new Map() }],
  })
  async function why(calls) {
    const entry = 'if run_probe one; then emit why ok; else emit why "$why"; fi'
    return (await remote.run({ ...CHANGE_SHELL, entry }, { one: commandOf(calls) })).text('why')
  }
  return { pkiAt, why, scope: { copies: [copy], absentCas: [OLD] } }
}

test.each([
  [{ names: [NEW] }, 'ok'],
  [{ names: [NEW], maxVersion: 'TLSv1.2' }, 'ok'],
  [{ names: [OLD] }, 'it does not trust CN=kubernetes-2'],
  [{ names: [NEW, OLD] }, 'it still trusts CN=kubernetes'],
  [{ names: [NEW], accepts: [OLD] }, 'it still accepts the earlier admin.conf'],
  [{ names: [NEW], requestCert: false }, 'it asks for no client certificate'],
])('the trust of API server %#', async (server, expected) => {
  const { pkiAt, why, scope } = await scene()
  const [{ calls }] = caProbes(pkiAt(await apiServer(server)), scope)
  expect(await why(calls)).toBe(expected)
})

test.each([
  ['with', [CROSS], 'ok'],
  ['without', [], 'a client that trusts only CN=kubernetes would reject it'],
])('a chain that is served %s the cross-certificate', async (_, chain, expected) => {
  const { pkiAt, why, scope } = await scene()
  const address = await apiServer({ names: [OLD], chain })
  expect(await why(chainCalls(pkiAt(address), address, scope))).toBe(expected)
  const shown = await why([['serves', `${PKI}/apiserver.crt`, address]])
  expect(shown).toBe(expected === 'ok' ? 'ok' : 'it shows another certificate')
})

test.each([
  ['is being replaced', 'controller', 'no'],
  ['is down', '', 'yes'],
])('whether a pod that %s restarts the kubelet', async (_, replaced, expected) => {
  const { remote } = await filesScene()
  const entry = 'answer=no; restart_kubelet_now() { answer=yes; }; restart_processes; emit answer "$answer"'
  const pod = { static_pods: 'controller', process_controller: 'kube-controller', replaced_pod: replaced }
  const reply = await remote.run({ ...CHANGE_SHELL, entry }, { ...pod, may_restart_kubelet: true })
  expect(reply.text('answer')).toBe(expected)
})
