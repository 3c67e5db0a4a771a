// A client that notices any outage of an API server. The lab's tests and the benchmark share it.
import { readFileSync } from 'node:fs'
import { request } from 'node:https'
import { text } from 'node:stream/consumers'
import { parse } from 'yaml'

const INTERVAL_MS = 200
const TIMEOUT_MS = 10_000

/** The CA and the client certificate of $KUBECONFIG. */
export function adminLogin() {
  const { clusters, users } = parse(readFileSync(process.env.KUBECONFIG, 'utf8'))
  const fields = { ...clusters[0].cluster, ...users[0].user }
  const decode = (name) => Buffer.from(fields[`${name}-data`], 'base64')
  return { ca: decode('certificate-authority'), cert: decode('client-certificate'), key: decode('client-key') }
}

async function write(host, { token, ...login }) {
  const name = `writer-${host}`
  const path = `/api/v1/namespaces/default/configmaps/${name}?fieldManager=lab`
  const body = { apiVersion: 'v1', kind: 'ConfigMap', metadata: { name }, data: { at: String(performance.now()) } }
  const headers = { 'content-type': 'application/apply-patch+yaml' }
  if (token) headers.authorization = `Bearer ${token}`
  const options = { ...login, host, port: 6443, method: 'PATCH', path, headers, agent: false }
  const response = await new Promise((resolve, reject) => {
    request({ ...options, signal: AbortSignal.timeout(TIMEOUT_MS) }, resolve)
      .on('error', reject)
      .end(JSON.stringify(body))
  })
  const answer = await text(response)
  if (response.statusCode >= 300) throw new Error(`${response.statusCode} ${answer}`)
}

/** Tries each API server once, in order. */
async function writeToAny([first, ...others], login) {
  try {
    await write(first, login)
  } catch (error) {
    if (others.length === 0) throw error
    await writeToAny(others, login)
  }
}

/** The longest run of failed writes, in milliseconds. */
function longestOutage(writes) {
  let [longest, since] = [0, undefined]
  for (const { sentAt, error } of writes) {
    since = error ? (since ?? sentAt) : undefined
    if (error) longest = Math.max(longest, sentAt - since + INTERVAL_MS)
  }
  return longest
}

/**
 * Runs `action`, and meanwhile writes to each API server five times a second, each time on a new connection.
 * With `failsOver`, a write goes to the first API server that takes it.
 */
export async function whileWriting(addresses, action, { login = adminLogin(), failsOver = false } = {}) {
  const pending = []
  const send = (address) => {
    const sent = { address, sentAt: performance.now(), error: undefined }
    const failed = (error) => ({ ...sent, error: `${address}: ${error.message}` })
    pending.push(writeToAny(failsOver ? addresses : [address], login).then(() => sent, failed))
  }
  const firstChoices = failsOver ? addresses.slice(0, 1) : addresses
  const timer = setInterval(() => firstChoices.forEach(send), INTERVAL_MS)
  const result = await action().finally(() => clearInterval(timer))
  const writes = await Promise.all(pending)
  const outages = addresses.map((address) => longestOutage(writes.filter((sent) => sent.address === address)))
  const failures = writes.flatMap(({ error }) => error ?? [])
  return { result, writes: writes.length, failures, outageMs: Math.max(...outages) }
}
