import { existsSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { resolve, sep } from 'node:path'
import type { ClusterApi } from '../../core/context/cluster-api.js'
import type { Context } from '../../core/context/context.js'
import { caCertificatePath, readBundle, refusePendingCaRequest } from '../../core/folder/ca-store.js'
import { keepCaKeysOutOfGit } from '../../core/folder/git-guard.js'
import { InputError, tryOr } from '../../lib/errors.js'
import { type Secret, secretText } from '../../lib/kube/object.js'
import { type Certificate, matchesKey } from '../../lib/x509/certificate.js'
import { CA_NAME, makeCa } from '../../lib/x509/issue.js'
import { generateKey, parsePrivateKey } from '../../lib/x509/keys.js'
import { importCa, initPki } from '../ca/index.js'
import { describeSecret, heldCertificates } from '../signer/index.js'
import { readPublishedBundle } from '../trust/index.js'
import { CA_SECRET_LOCATION, findCaSecret } from './ca-secret.js'
import type { SetupOptions } from './options.js'
import type { Step } from './step.js'

export interface FolderPlan {
  steps: Step[]
  /** The CA that the folder will have, if it is not on disk yet. */
  plannedCa?: Certificate
}

/** Makes the folder and its CA, unless they exist. A CA that the cluster's signer has already is taken back. */
export async function planFolder(context: Context, api: ClusterApi, options: SetupOptions): Promise<FolderPlan> {
  const dir = resolve(context.dir)
  const hasCa = existsSync(caCertificatePath(dir))
  if (hasCa && context.folder.exists) return { steps: [] }
  keepCaKeysOutOfGit(dir, { readOnly: true })
  const init = async ({ prompter }: Context) => (await initPki({ dir, prompter, keyFile: options.caKeyFile })).notices
  if (hasCa)
    return { steps: [folderStep(dir, 'around the kubelet CA that is there', init)], plannedCa: readBundle(dir)[0] }

  refusePendingCaRequest(dir)
  const secret = await findCaSecret(api.client)
  if (secret) return planRecovery(dir, api, secret, options)
  // A new CA signs nothing that exists, so any other new CA gives the same plan.
  const plannedCa = makeCa(await generateKey('p256'), { name: CA_NAME })
  return { steps: [folderStep(dir, 'with a new kubelet CA', init)], plannedCa }
}

function folderStep(dir: string, how: string, apply: Step['apply']): Step {
  const isTemporary = dir.startsWith(resolve(tmpdir()) + sep)
  const details = [
    `In ${dir}`,
    ...(isTemporary ? ['That is a temporary directory. To choose another, give --dir.'] : []),
  ]
  return { id: 'folder', title: `Make the cluster folder, ${how}`, details, apply }
}

async function planRecovery(dir: string, api: ClusterApi, secret: Secret, options: SetupOptions): Promise<FolderPlan> {
  const certificates = heldCertificates(secret)
  const [ca] = certificates
  const key = keyOf(secret)
  if (!ca || !key || !matchesKey(ca, key)) {
    const hint = 'Name the cluster folder with --dir. If there is none, save a copy of that Secret and delete it.'
    throw new InputError('foreign-ca', `${describeSecret(CA_SECRET_LOCATION)} holds no CA with its key`, hint)
  }
  // Only the folder knows the stage of a CA rotation.
  const published = await readPublishedBundle(api.client)
  if (published.some(({ fingerprint }) => fingerprint !== ca.fingerprint)) {
    const cause = `this cluster trusts several kubelet CAs, and only its own folder knows what each is for`
    throw new InputError('no-cluster-folder', cause, 'Name its folder with --dir, or run certlet pki restore first.')
  }
  const apply = async ({ kube, prompter }: Context) => {
    const source = { certificates, keys: [key], keyFiles: [] }
    return (await importCa(source, { dir, kube, prompter, keyFile: options.caKeyFile })).notices
  }
  const step = folderStep(dir, `with the CA and key from ${describeSecret(CA_SECRET_LOCATION)}`, apply)
  step.details.push('This cluster was set up from another folder. If you have that one, give it with --dir instead.')
  return { steps: [step], plannedCa: ca }
}

const keyOf = (secret: Secret) => tryOr(undefined, () => parsePrivateKey(secretText(secret, 'tls.key')))
