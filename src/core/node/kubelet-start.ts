// Whether a kubelet that runs now would start again. The rules are those of Kubernetes 1.34.
import { MINUTE, SECOND } from '../../lib/duration.js'
import { printable } from '../../lib/text.js'
import { expiryOf, faultOf, type KubeletLogin, readLogin } from './kubelet-login.js'
import { isTrue, type KubeletSettings } from './kubelet-settings.js'
import type { Reply } from './reply.js'

// A login must last through the restart, and through the one that would undo it.
const MARGIN_MS = MINUTE
const RENEW_LOGIN =
  'Point its client-certificate and client-key at a valid pair, usually /var/lib/kubelet/pki/kubelet-client-current.pem ' +
  '(on a kubeadm control plane: kubeadm init phase kubelet-finalize all), or write a new one (kubeadm kubeconfig user), ' +
  'then run this again.'
const REPAIR = 'Repair that file on the node, then run this again.'

interface StartProblem {
  code: string
  cause: string
  hint: string
}

export interface StartFacts {
  /** Why it would not come back from a restart. */
  startProblem: StartProblem | undefined
  /** Set if it logs in with the pair that it serves. */
  sharedLogin: { kubeconfig: string; file: string } | undefined
}

/** `newer` are the files that changed after the process started. */
export function readStart(reply: Reply, settings: KubeletSettings, newer: readonly string[]): StartFacts {
  const at = (Number.parseInt(reply.text('clock') ?? '', 10) * SECOND || Date.now()) + MARGIN_MS
  const login = readLogin(reply.about('kubeconfig'), at)
  // Behind a wrapper or in a container, it is unknown which files must exist.
  const isKubelet = reply.has('version') && reply.has('kubeconfig path')
  const fault = isKubelet ? fileFault(reply, settings, newer) : undefined
  return {
    startProblem:
      (fault ? unusable(fault) : undefined) ??
      loginProblem(reply, settings, login, at) ??
      (isKubelet ? machineProblem(reply, settings) : undefined),
    sharedLogin: login.servingFile ? { kubeconfig: login.path, file: login.servingFile } : undefined,
  }
}

const unusable = (cause: string): StartProblem => ({ code: 'kubelet-would-not-start', cause, hint: REPAIR })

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
  const code = 'kubelet-would-not-start'
  if (reply.text('swaps') && isTrue(settings.text('fail-swap-on', 'failSwapOn') ?? true)) {
    const hint = 'Run swapoff -a on the node, or set failSwapOn: false in its configuration.'
    return { code, cause: 'swap is on, and so is its failSwapOn', hint }
  }
  const endpoint = settings.text('container-runtime-endpoint', 'containerRuntimeEndpoint')
  const socket = faultOf(reply.about(`containerRuntimeEndpoint ${endpoint}`))
  if (!socket) return undefined
  return { code, cause: `its container runtime's socket ${socket}`, hint: 'Start the runtime, then run this again.' }
}
