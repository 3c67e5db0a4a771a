// kube-root-ca.crt, from which pods take the CA. The controller manager writes it, and would undo an edit.
import { CertletError } from '../../../lib/errors.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import { textAt } from '../../../lib/kube/json.js'
import { KUBE_SYSTEM } from '../../../lib/kube/object.js'
import { memoize } from '../../../lib/memoize.js'
import { type Polling, pollUntil } from '../../../lib/poll.js'
import { listed, plural, printable } from '../../../lib/text.js'
import { parseCertificatesOrNone } from '../../../lib/x509/certificate.js'
import type { CaTarget } from '../../cluster-certs/index.js'
import { isOutdated, otherCaNotices } from './bundle.js'

const NAME = 'kube-root-ca.crt'

export const CHECK_CONTROLLER_MANAGER =
  'See in its log why no kube-controller-manager is leading: kubectl -n kube-system logs -l component=kube-controller-manager. Then run this again.'

/** Waits for every namespace. With thousands that takes minutes, so only a time without progress is limited. */
export async function awaitRootCa(api: KubeClient, target: CaTarget, polling: Polling): Promise<string[]> {
  const parse = memoize(parseCertificatesOrNone)
  const read = async () => {
    const copies = await api.list(`/api/v1/configmaps?fieldSelector=metadata.name%3D${NAME}`, (map) => ({
      namespace: textAt(map, 'metadata', 'namespace') ?? '',
      cas: parse(textAt(map, 'data', 'ca.crt') ?? ''),
    }))
    return {
      outdated: copies.filter(({ cas }) => isOutdated(target, cas)).map(({ namespace }) => namespace),
      cas: copies.find(({ namespace }) => namespace === KUBE_SYSTEM)?.cas ?? [],
    }
  }
  let seen = await read()
  while (seen.outdated.length > 0) {
    const before = seen.outdated.length
    seen = await pollUntil(read, ({ outdated }) => outdated.length < before, polling)
    if (seen.outdated.length >= before) throw notPublished(seen.outdated)
  }
  return otherCaNotices(NAME, target, seen.cas)
}

function notPublished(namespaces: readonly string[]): CertletError {
  const where = `${plural(namespaces.length, 'namespace')} (${printable(listed(namespaces, 5))})`
  const hint = namespaces.includes(KUBE_SYSTEM)
    ? CHECK_CONTROLLER_MANAGER
    : `It may be immutable there, or a webhook may refuse the update. Delete it, and it is made anew: kubectl -n NAMESPACE delete configmap ${NAME}. Then run this again.`
  return new CertletError('not-published', `the controller manager has not updated ${NAME} in ${where}`, hint)
}
