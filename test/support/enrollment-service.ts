import { startServing } from './service.js'

export const startEnrollment = (certlet, args, env) => startServing('enrollment', certlet, args, env)
