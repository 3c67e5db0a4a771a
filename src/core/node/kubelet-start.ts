// Whether a kubelet that runs now would start again. The rules are those of Kubernetes 1.34.
import { MINUTE, SECOND } from '../../lib/duration.js'
import { day, printable } from '../../lib/text.js'
import { matchesKey } from '../../lib/x509/certificate.js'
import { faultOf, pathOf, readKubeconfig } from './kubeconfig.js'
import { isTrue, type KubeletSettings, type Mapping } from './kubelet-settings.js'
import type { Reply } from './reply.js'

// A login must last through the restart, and through the one that would undo it.
const MARGIN_MS = MINUTE
const RENEW_LOGIN = 'Give it a new login with certlet cluster renew NAME, then run this again.'
const REPAIR = 'Repair that file on the node, then run this again.'

interface StartProblem {
  code: string
  cause: string
  hint: string
}

/** `newer` are the files that changed after the process started. */
export function readStart(reply: Reply, settings: KubeletSettings, newer: readonly string[]) {
  const at = (Number.parseInt(reply.text('clock') ?? '', 10) * SECOND || Date.now()) + MARGIN_MS
  const login = readLogin(reply.about('kubeconfig'), at)
  // Behind a wrapper or in a container, it is unknown which files must exist.
  const isKubelet = reply.has('version') && reply.has('kubeconfig path')
  const fault = isKubelet ? fileFault(reply, settings, newer) : undefined
  const inFiles = fault ? unusable(fault) : undefined
  const inMachine = isKubelet ? machineProblem(reply, settings) : undefined
  return {
    /** Why it would not come back from a restart. */
    startProblem: inFiles ?? loginProblem(reply, settings, login, at) ?? inMachine,
    /** The same, once it has a new login. */
    startProblemBesidesLogin: inFiles ?? inMachine,
    /** Set if it logs in with the pair that it serves. */
    sharedLogin: login.servingFile ? { kubeconfig: login.path, file: login.servingFile } : undefined,
  }
}

const unusable = (cause: string, hint = REPAIR): StartProblem => ({ code: 'kubelet-would-not-start', cause, hint })

function fileFault(reply: Reply, settings: KubeletSettings, newer: readonly string[]): string | undefined {
  const inUse = settings.files.slice(settings.flag('config') ? 0 : 1)
  const clientCa = settings.text('client-ca-file', 'authentication.x509.clientCAFile')
  const configFaults = inUse.map(({ path, value, fault }) => {
    const lacksKind = value && newer.includes(path) && !(value.apiVersion && value.kind === 'KubeletConfiguration')
    const why = lacksKind ? 'lacks apiVersion or kind: KubeletConfiguration' : fault
    return faultOf(reply.about(`config ${path}`)) ?? (why && `${printable(path)} ${why}`)
  })
  const others = ['binary', 'config-dir', `clientCAFile ${clientCa}`].map((label) => faultOf(reply.about(label)))
  return [...configFaults, ...others].find(Boolean)
}

function loginProblem(
  reply: Reply,
  settings: KubeletSettings,
  login: KubeletLogin,
  at: number,
): StartProblem | undefined {
  const isKnown = reply.has('version') && settings.flag('kubeconfig') !== undefined
  const fault = isKnown ? login.fault : undefined
  const expired = login.expired ? { code: 'kubelet-login-expired', cause: login.expired, hint: RENEW_LOGIN } : undefined
  const renews = isTrue(settings.text('rotate-certificates', 'rotateCertificates'))
  const renewed = reply.about('renewed')
  // A kubelet that renews its login reads that file first, and exits if it is there and damaged.
  const damaged = isKnown && renews && (renewed.text('fault') === 'empty' || renewed.text('certificates') === '')
  if (damaged) return unusable(faultOf(renewed) ?? '')
  if (reply.has('bootstrap path')) {
    // It turns to the bootstrap kubeconfig when the other holds no valid certificate. kubeadm has deleted that one.
    const bootstrap = readLogin(reply.about('bootstrap'), at)
    if (!bootstrap.fault && !bootstrap.expired) return undefined
    if (isKnown && !fault && login.lacksCertificate)
      return unusable(`${login.path} has no client certificate, and ${bootstrap.fault ?? bootstrap.expired}`)
  } else if (isKnown && renews && !fault && renewed.has('certificates') && !expiryOf(renewed, at)) {
    return undefined
  }
  const broken = fault ?? (isKnown ? login.mismatch : undefined)
  return broken ? unusable(broken) : expired
}

function machineProblem(reply: Reply, settings: KubeletSettings): StartProblem | undefined {
  if (reply.text('swaps') && isTrue(settings.text('fail-swap-on', 'failSwapOn') ?? true)) {
    const hint = 'Run swapoff -a on the node, or set failSwapOn: false in its configuration.'
    return unusable('swap is on, and so is its failSwapOn', hint)
  }
  const endpoint = settings.text('container-runtime-endpoint', 'containerRuntimeEndpoint')
  const socket = faultOf(reply.about(`containerRuntimeEndpoint ${endpoint}`))
  if (!socket) return undefined
  return unusable(`its container runtime's socket ${socket}`, 'Start the runtime, then run this again.')
}

type KubeletLogin = ReturnType<typeof readLogin>

/** The kubelet gives up on a chain of which any part has expired. */
function expiryOf(file: Reply, at: number): Date | undefined {
  return file.certificates('certificates').find(({ notAfter }) => notAfter.getTime() <= at)?.notAfter
}

/** Judges a kubeconfig, as templates/node/kubeconfig.sh reports it. */
function readLogin(file: Reply, at: number) {
  const path = pathOf(file)
  const { syntax, current, context, user, cluster, about } = readKubeconfig(file)
  const embedded = about(user?.['client-certificate-data'])
  const [named, key] = [about(user?.['client-certificate']), about(user?.['client-key'])]
  const [broken] = [named, key, about(cluster?.['certificate-authority'])].flatMap((one) => faultOf(one) ?? [])
  const lacksData = (owner: Mapping | undefined, field: string): string | undefined =>
    about(owner?.[field]).text('certificates') === '' ? `has no certificate in ${field}` : undefined
  const fault =
    syntax ??
    (current && !context ? 'lacks its current context' : undefined) ??
    (context && !cluster?.server ? 'names no server' : undefined) ??
    lacksData(user, 'client-certificate-data') ??
    lacksData(cluster, 'certificate-authority-data') ??
    (broken && `names a file that cannot be used: ${broken}`)
  const end = expiryOf(embedded, at) ?? expiryOf(named, at)
  const which = named.has('path') ? `names a client certificate, ${pathOf(named)},` : 'embeds a client certificate'
  const [leaf] = (named.has('path') ? named : embedded).certificates('certificates')
  const publicKey = (key.has('path') ? key : about(user?.['client-key-data'])).publicKey('public-key')
  const mismatch = leaf && publicKey !== undefined && !(publicKey && matchesKey(leaf, publicKey))
  const serving = [named, key].find((one) => one.has('serving-pair'))
  return {
    path,
    /** Why the kubelet could not load it. */
    fault: faultOf(file) ?? (fault && `${path} ${fault}`),
    /** A message that names the expired certificate. */
    expired: end && `${path} ${which} that expired on ${day(end)}`,
    /** A message, if the key does not match the certificate. */
    mismatch: mismatch ? `${path} has a client key that is not its certificate's` : undefined,
    /** It logs in by a token or a plugin. */
    lacksCertificate: user !== undefined && !user['client-certificate'] && !user['client-certificate-data'],
    /** The file that it names, if that is kubelet.crt or kubelet.key. */
    servingFile: serving && pathOf(serving),
  }
}
