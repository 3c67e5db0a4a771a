// kube-system/extension-apiserver-authentication, by which aggregated API servers verify client certificates.
// Every API server adds its own CAs to it, and removes only expired ones.
import { CertletError } from '../../../lib/errors.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import { type ConfigMap, configMapPath, KUBE_SYSTEM } from '../../../lib/kube/object.js'
import { type Polling, pause, pollUntil } from '../../../lib/poll.js'
import { parseCertificatesOrNone, toPem } from '../../../lib/x509/certificate.js'
import { bundleFor, type CaName, type CaTarget } from '../../cluster-certs/index.js'
import { hasSameCertificates, isCopyOf, otherCaNotices } from './bundle.js'

const NAME = 'extension-apiserver-authentication'
const KEYS: Partial<Record<CaName, string>> = { ca: 'client-ca-file', 'front-proxy-ca': 'requestheader-client-ca-file' }

/** An API server that still has a dropped CA puts it back at once, so this is done only when a later read needs no edit. */
export async function publishClientCas(
  api: KubeClient,
  targets: readonly CaTarget[],
  polling: Polling,
): Promise<string[]> {
  if (!targets.some(({ name }) => KEYS[name])) return []
  const edit = async () => {
    let result: Edited = { changes: {}, notices: [] }
    await api.edit<ConfigMap>(configMapPath(KUBE_SYSTEM, NAME), (map) => {
      if (!map?.data) return map
      result = editsFor(map.data, targets)
      return { ...map, data: { ...map.data, ...result.changes } }
    })
    return { keys: Object.keys(result.changes), notices: result.notices }
  }
  const first = await edit()
  if (first.keys.length === 0) return first.notices
  await pause(polling.intervalMs)
  const { keys, notices } = await pollUntil(edit, ({ keys }) => keys.length === 0, polling)
  if (keys.length === 0) return notices
  throw new CertletError(
    'not-published',
    `an API server keeps putting an earlier CA back into ${keys.join(' and ')} of ${KUBE_SYSTEM}/${NAME}`,
    'Find the API server that still has it: kubectl get endpointslices kubernetes. Name its host with --control-plane, and run this again.',
  )
}

interface Edited {
  changes: Record<string, string>
  notices: string[]
}

function editsFor(data: Record<string, string>, targets: readonly CaTarget[]): Edited {
  const { changes, notices }: Edited = { changes: {}, notices: [] }
  const isValid = ({ notAfter }: { notAfter: Date }): boolean => notAfter > new Date()
  for (const target of targets) {
    const key = KEYS[target.name]
    if (!key) continue
    const present = parseCertificatesOrNone(data[key] ?? '')
    // The API servers decide when an expired certificate goes.
    const wanted = bundleFor(target, present).filter(isValid)
    if (isCopyOf(target, present) && !hasSameCertificates(present.filter(isValid), wanted)) changes[key] = toPem(wanted)
    notices.push(...otherCaNotices(`${key} in ${KUBE_SYSTEM}/${NAME}`, target, present))
  }
  return { changes, notices }
}
