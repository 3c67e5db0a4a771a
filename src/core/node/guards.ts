import { posix } from 'node:path'
import { formatDuration, MINUTE } from '../../lib/duration.js'
import { CertletError } from '../../lib/errors.js'
import { quoted } from '../../lib/text.js'
import type { NodeSettings, Role } from '../folder/model.js'
import type { Facts } from './facts.js'

const CLOCK_WARNING_MS = MINUTE

type RunningKubelet = Pick<Facts, 'kubelet' | 'listener'>

/** Refuses a kubelet that would not read a new pair, or would lose its login by one. */
export function refuseUnmanageable(facts: Facts, settings: NodeSettings): void {
  refuseOtherFiles(facts, settings)
  const { sharedLogin } = facts.kubelet
  if (!sharedLogin) return
  throw new CertletError(
    'pair-is-login',
    `${sharedLogin.kubeconfig} logs in with ${sharedLogin.file}, which a new serving pair would replace`,
    'Copy that pair to files of its own, name those in the kubeconfig, and restart the kubelet. Then run this again.',
  )
}

/** Refuses to restart a running kubelet that would not come back. A revert would not help, so --force does not override this. */
export function refuseUnrestartable({ kubelet, listener }: RunningKubelet): void {
  if (!listener || !kubelet.startProblem) return
  const { code, cause, hint } = kubelet.startProblem
  throw new CertletError(code, `the kubelet would not come back from a restart: ${cause}`, hint)
}

/** Refuses a kubelet that would not read the files that certlet writes. */
export function refuseOtherFiles(facts: Facts, settings: NodeSettings): void {
  const { kubelet } = facts
  const { pkiDir } = settings
  if (kubelet.distribution) {
    throw new CertletError(
      'managed-by-distribution',
      `${kubelet.distribution} manages this kubelet's certificate itself`,
      "Use that distribution's own certificate rotation; replacing its files can break the node.",
    )
  }
  if (kubelet.serverTlsBootstrap) {
    throw new CertletError(
      'server-tls-bootstrap',
      'the kubelet has serverTLSBootstrap on, so it ignores kubelet.crt',
      'To turn that off: certlet node edit NAME --managed-by certlet. To keep it, for certlet serve signer: ' +
        '--managed-by signer. For a node that is not recorded yet, node bootstrap takes the same flag.',
    )
  }
  for (const [setting, path, file] of [
    ['tlsCertFile', kubelet.certFile, 'kubelet.crt'],
    ['tlsPrivateKeyFile', kubelet.keyFile, 'kubelet.key'],
  ] as const) {
    if (path === undefined || samePath(path, `${pkiDir}/${file}`)) continue
    throw new CertletError(
      'cert-file-elsewhere',
      `the kubelet's ${setting} is ${quoted(path)}, not ${pkiDir}/${file}`,
      'Remove tlsCertFile and tlsPrivateKeyFile from its configuration and restart it, or point them into pkiDir.',
    )
  }
  if (kubelet.certFile === undefined && kubelet.certDir !== undefined && !samePath(kubelet.certDir, pkiDir)) {
    throw new CertletError(
      'cert-dir-elsewhere',
      `the kubelet keeps its pair in ${quoted(kubelet.certDir)}, not in ${pkiDir}`,
      'Give that folder with --pki-dir, or as pkiDir in certlet.yaml.',
    )
  }
  refuseOtherPort(facts, settings)
}

export function refuseOtherPort({ kubelet, listener }: RunningKubelet, { kubeletPort }: NodeSettings): void {
  if (!listener && kubelet.port !== undefined && kubelet.port !== kubeletPort) {
    throw new CertletError(
      'port-elsewhere',
      `the kubelet serves on port ${kubelet.port}, not ${kubeletPort}`,
      'Give that port with --kubelet-port, or as kubeletPort in certlet.yaml.',
    )
  }
}

/** Refuses a kubelet that would not serve what a signer gives it. */
export function refuseUnableToRequest(facts: Facts, settings: NodeSettings): void {
  const { distribution, certFile, keyFile } = facts.kubelet
  if (!distribution && (certFile ?? keyFile) !== undefined) {
    throw new CertletError(
      'cert-file-set',
      `the kubelet is configured with a certificate file (${quoted(certFile ?? keyFile ?? '')}), so it would not request one`,
      'Remove tlsCertFile and tlsPrivateKeyFile from its configuration and its flags, and restart it.',
    )
  }
  refuseOtherFiles(withoutBootstrap(facts), settings)
  if (facts.kubelet.requiredKey !== 'RSA' || facts.kubelet.serverTlsBootstrap) return
  throw new CertletError(
    'rsa-only-suites',
    "the kubelet's tlsCipherSuites need an RSA key, but it requests certificates for a P-256 key, so TLS 1.2 would stop working",
    'Add an ECDSA suite, such as TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, and restart it. Or leave it managed by certlet.',
  )
}

/** The node as it will be once serverTLSBootstrap is off. */
export function withoutBootstrap(facts: Facts): Facts {
  return { ...facts, kubelet: { ...facts.kubelet, serverTlsBootstrap: false } }
}

export function samePath(a: string, b: string): boolean {
  return posix.resolve('/', a) === posix.resolve('/', b)
}

/** A warning about the node's clock. Only an API server checks a certificate's dates, so only a control plane is refused. */
export function checkClock({ clockSkewMs }: Facts, role: Role, backdateMs: number): string | undefined {
  if (Math.abs(clockSkewMs) < CLOCK_WARNING_MS && -clockSkewMs < backdateMs) return undefined
  const problem = `the node's clock is ${formatDuration(clockSkewMs)} ${clockSkewMs < 0 ? 'behind' : 'ahead of'} this machine's`
  if (role !== 'control-plane' || -clockSkewMs < backdateMs) return problem
  throw new CertletError(
    'clock-behind',
    `${problem}, so its API server would find a new certificate not yet valid`,
    'Set the clock that is wrong (timedatectl set-ntp true), then run this again.',
  )
}

/** Why a restart now would also activate another change, such as a new binary. */
export function halfDoneUpgrade({ kubelet, listener }: Facts): string | undefined {
  if (!listener || kubelet.newerThanProcess === undefined) return undefined
  return `${kubelet.newerThanProcess} changed after the kubelet started, so an upgrade may be half done`
}

export function refuseHalfDoneUpgrade(facts: Facts): void {
  const halfDone = halfDoneUpgrade(facts)
  if (halfDone) throw new CertletError('upgrade-half-done', halfDone, 'Finish the upgrade first, or pass --force.')
}
