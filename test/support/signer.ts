import { startServing } from './service.js'

/** Resolves once it has started; `logs` gets the event "leading" when it holds the Lease. */
export const startSigner = (certlet, args, env) => startServing('signer', certlet, args, env)
