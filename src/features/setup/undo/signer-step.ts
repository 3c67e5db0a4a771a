import { existsSync } from 'node:fs'
import type { Context } from '../../../core/context/context.js'
import { caCertificatePath, caKeyPath, checkCaKey } from '../../../core/folder/ca-store.js'
import { keepCaKeysOutOfGit } from '../../../core/folder/git-guard.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import { secretText } from '../../../lib/kube/object.js'
import { type ClusterPlan, joinPlans } from '../../../lib/kube/plan.js'
import { parsePrivateKey } from '../../../lib/x509/keys.js'
import { importCa, pushCa } from '../../ca/index.js'
import { describeSecret, heldCertificates, planInventoryConfigMapDeletion } from '../../signer/index.js'
import { CA_SECRET_LOCATION, findCaSecret, isCaSecretRecorded, refuseForeignSecret } from '../ca-secret.js'
import { findOtherSigner } from '../install/other-signer.js'
import { planSignerRemoval } from '../install/uninstall.js'
import type { SetupOptions } from '../options.js'
import { apiOf, apiStep, type Step } from '../step.js'

const SECRET = describeSecret(CA_SECRET_LOCATION)

/** Refuses another folder's cluster. If this folder lacks the CA key, the Secret may hold the last copy. */
export async function planKeyCopy(context: Context, { caKeyFile }: SetupOptions): Promise<Step[]> {
  const { dir, cas } = context
  const secret = await findCaSecret((await apiOf(context)).client)
  // A lost folder is made anew, with the Secret's key.
  if (!secret || !existsSync(caCertificatePath(dir))) return []
  refuseForeignSecret(context, secret)
  if (caKeyFile !== undefined || existsSync(caKeyPath(dir))) {
    checkCaKey(dir, caKeyFile, cas.bundle[0])
    return []
  }
  keepCaKeysOutOfGit(dir, { readOnly: true })
  const source = {
    certificates: heldCertificates(secret),
    keys: [parsePrivateKey(secretText(secret, 'tls.key'))],
    keyFiles: [],
  }
  const step: Step = {
    id: 'ca-key',
    title: `Copy the CA key from ${SECRET} to the folder`,
    details: ['The folder lacks it. If you keep it elsewhere, give it with --ca-key-file instead.'],
    apply: async ({ kube, prompter }) => (await importCa(source, { dir, kube, prompter })).notices,
  }
  return [step]
}

/** The signer, then its inventory and its Secret. A signer that setup did not deploy stays, and keeps those. */
export function planSignerUndo(context: Context): Promise<Step[]> {
  const heading = { id: 'signer', title: "Remove the signer, and the cluster's copy of the CA key", details: [] }
  return apiStep(context, heading, async ({ client }, planning) => {
    const removal = await planSignerRemoval(client, { signal: planning.interrupt })
    if (await findOtherSigner(client)) return removal
    return joinPlans([removal, await planInventoryConfigMapDeletion(client), await planSecretRemoval(planning, client)])
  })
}

/** It must come last, as it connects anew. The Secret may have gone with its namespace, and is then only forgotten. */
async function planSecretRemoval(context: Context, client: KubeClient): Promise<ClusterPlan> {
  const isRecorded = isCaSecretRecorded(context)
  const apply = async () => void (await pushCa(context, { action: 'delete', ...CA_SECRET_LOCATION, force: false }))
  const steps = isRecorded || (await findCaSecret(client)) ? [{ title: `delete ${SECRET}`, diff: '', apply }] : []
  return { steps, notices: [] }
}
