// Logins of the old CA, and those that they ask for by CSR. The end of a rotation must revoke them all.
import { randomUUID } from 'node:crypto'
import { request } from 'node:https'
import { setTimeout as sleep } from 'node:timers/promises'
import { execa } from 'execa'
import { eventually, type Host } from '../hosts.js'
import { kubectl } from '../kubernetes.js'
import { KUBELET_LOGIN, PKI } from '../pki.js'
import { adminLogin } from '../writer.js'

export interface Login {
  cert: string | Buffer
  key: string | Buffer
  headers?: Record<string, string>
}

const CSRS = '/apis/certificates.k8s.io/v1/certificatesigningrequests'
const REVIEWS = '/apis/authentication.k8s.io/v1/selfsubjectreviews'

/** The server is not verified, so that only its verdict on the login counts. */
function send(plane: Host, { cert, key, headers }: Login, method: string, path: string, body: object): Promise<number> {
  const target = { host: plane.address, port: 6443, method, path, agent: false, rejectUnauthorized: false }
  const type = method === 'PATCH' ? 'application/merge-patch+json' : 'application/json'
  return new Promise((resolve, reject) => {
    request({ ...target, cert, key, headers: { ...headers, 'content-type': type } }, (response) =>
      resolve(response.resume().statusCode),
    )
      .on('error', reject)
      .end(JSON.stringify(body))
  })
}

/** The names of the logins that an API server accepts. It must refuse the others as unauthorized. */
export async function acceptedBy(plane: Host, logins: Record<string, Login>): Promise<string[]> {
  const accepted: string[] = []
  for (const [name, login] of Object.entries(logins)) {
    const status = await send(plane, login, 'POST', REVIEWS, { kind: 'SelfSubjectReview' })
    if (status === 201) accepted.push(name)
    else if (status !== 401) throw new Error(`${plane.name} answered ${name} with ${status}`)
  }
  return accepted
}

async function readLogin(node: Host, files: string): Promise<Login> {
  const pem = await node.sh(`cat ${files}`)
  return { cert: pem, key: pem }
}

export const presentLogins = async (node: Host) => ({
  'admin.conf': adminLogin() as Login,
  node: await readLogin(node, KUBELET_LOGIN),
})

export const frontProxyLogin = async (plane: Host): Promise<Login> => ({
  ...(await readLogin(plane, `${PKI}/front-proxy-client.crt ${PKI}/front-proxy-client.key`)),
  headers: { 'x-remote-user': 'jane' },
})

export const CSR_OF_ADMIN = { subject: '/O=kubeadm:cluster-admins/CN=jane', signer: 'kube-apiserver-client' }
export const csrOfNode = ({ name }: Host) => ({
  subject: `/O=system:nodes/CN=system:node:${name}`,
  signer: 'kube-apiserver-client-kubelet',
})

/** Files a CSR with a login. The controller manager approves a node's by itself. */
export async function fileCsr(plane: Host, login: Login, { subject, signer }: typeof CSR_OF_ADMIN) {
  const options = `-new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout - -subj ${subject}`
  const { stdout: key } = await execa('openssl', ['req', ...options.split(' ')])
  const name = `lab-${randomUUID()}`
  const spec = {
    request: btoa(key.slice(key.indexOf('-----BEGIN CERTIFICATE REQUEST'))),
    signerName: `kubernetes.io/${signer}`,
    usages: ['digital signature', 'client auth'],
  }
  const isFiled = (await send(plane, login, 'POST', CSRS, { metadata: { name }, spec })) === 201
  const approval = { status: { conditions: [{ type: 'Approved', status: 'True' }] } }
  return { name, key, isFiled, approve: () => send(plane, login, 'PATCH', `${CSRS}/${name}/approval`, approval) }
}

export type Csr = Awaited<ReturnType<typeof fileCsr>>

/** The logins that these CSRs have been given so far. */
export async function loginsFrom(csrs: Csr[]): Promise<Record<string, Login>> {
  const { items } = JSON.parse(await kubectl('get', 'csr', '--output=json'))
  const issued = csrs.flatMap(({ name, key }) => {
    const certificate = items.find(({ metadata }) => metadata.name === name)?.status.certificate
    return certificate ? [[name, { cert: atob(certificate), key }]] : []
  })
  return Object.fromEntries(issued)
}

export async function obtainLogin(csr: Csr): Promise<Login> {
  return eventually(async () => (await loginsFrom([csr]))[csr.name], `${csr.name} to be signed`, 120_000, 1000)
}

/** Runs `action`, and meanwhile has a node's login ask for its own renewal every second. */
export async function whileFilingCsrs<T>(plane: Host, login: Login, node: Host, action: () => Promise<T>) {
  const csrs: Csr[] = []
  let isRunning = true
  const file = async () => {
    while (isRunning) {
      // An API server that is restarting takes no CSR.
      const [csr] = await Promise.all([fileCsr(plane, login, csrOfNode(node)).catch(() => undefined), sleep(1000)])
      if (csr?.isFiled) csrs.push(csr)
    }
  }
  const [result] = await Promise.all([action().finally(() => (isRunning = false)), file()])
  return { result, csrs }
}
