// The least that speaks to an API server, with the client certificate of KUBECONFIG.
import { readFileSync } from 'node:fs'
import { Agent, request } from 'node:https'
import { text } from 'node:stream/consumers'

export const CSRS = '/apis/certificates.k8s.io/v1/certificatesigningrequests'

const SERVING = 'fieldSelector=spec.signerName%3Dkubernetes.io/kubelet-serving'
const field = (name) => new RegExp(`${name}: (\\S+)`).exec(readFileSync(process.env.KUBECONFIG, 'utf8'))[1]
const [ca, cert, key] = ['certificate-authority', 'client-certificate', 'client-key'].map((name) =>
  Buffer.from(field(`${name}-data`), 'base64'),
)
const [server, agent] = [field('server'), new Agent({ ca, cert, key, keepAlive: true })]

export async function call(method, path, body, more = {}) {
  const headers = { 'content-type': 'application/json', ...more }
  const response = await new Promise((resolve, reject) => {
    request(server + path, { method, headers, agent }, resolve)
      .on('error', reject)
      .end(body && JSON.stringify(body))
  })
  const answer = await text(response)
  if (response.statusCode >= 300) throw new Error(`${method} ${path}: ${response.statusCode} ${answer}`)
  return JSON.parse(answer)
}

export async function listCsrs() {
  const items = []
  let token = ''
  do {
    const page = await call('GET', `${CSRS}?${SERVING}&limit=500&continue=${encodeURIComponent(token)}`)
    items.push(...page.items)
    token = page.metadata.continue
  } while (token)
  return items
}

export async function each(items, atATime, work) {
  const queue = items.values()
  const lane = async () => {
    for (const item of queue) await work(item)
  }
  await Promise.all(Array.from({ length: atATime }, lane))
}
