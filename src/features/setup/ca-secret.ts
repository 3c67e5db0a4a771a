// The Secret in which setup's signer finds the CA.
import type { Context } from '../../core/context/context.js'
import { isSameLocation, readCaSecretLocations } from '../../core/folder/ca-secret-locations.js'
import { InputError } from '../../lib/errors.js'
import type { KubeClient } from '../../lib/kube/client.js'
import type { Secret } from '../../lib/kube/object.js'
import { describeSecret, holdsOwnCa, secretPath } from '../signer/index.js'
import { CA_SECRET, SIGNER_NAMESPACE } from './install/names.js'

export const CA_SECRET_LOCATION = { namespace: SIGNER_NAMESPACE, name: CA_SECRET, infra: false }

export const findCaSecret = (client: KubeClient) => client.find<Secret>(secretPath(CA_SECRET_LOCATION))

export const isCaSecretRecorded = ({ folder }: Context): boolean =>
  readCaSecretLocations(folder.dir).some((each) => isSameLocation(each, CA_SECRET_LOCATION))

export function refuseForeignSecret(context: Context, secret: Secret): void {
  if (holdsOwnCa(context, secret)) return
  const cause = `${describeSecret(CA_SECRET_LOCATION)} holds a CA that this folder never had`
  throw new InputError('foreign-ca', cause, 'This cluster was set up from another folder. Name that one with --dir.')
}
