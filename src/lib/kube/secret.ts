import { decodeLeniently } from '../text.js'
import type { KubeObject } from './object.js'

/** The values of `data` are base64. */
export interface Secret extends KubeObject {
  type?: string
  data?: Record<string, string>
}

export const secretsPath = (namespace: string): string => `/api/v1/namespaces/${namespace}/secrets`

/** Empty if there is no such key. */
export const secretText = (secret: Secret | undefined, key: string): string =>
  decodeLeniently(Buffer.from(secret?.data?.[key] ?? '', 'base64'))
