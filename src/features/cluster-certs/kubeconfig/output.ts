import { fchmodSync, fstatSync } from 'node:fs'
import type { Report } from '../../../core/cli/command.js'
import { successText } from '../../../core/cli/messages.js'
import { tryOr } from '../../../lib/errors.js'
import { day } from '../../../lib/text.js'
import { identityOf } from '../../../lib/x509/subject.js'
import type { NewKubeconfig } from './kubeconfig.js'

export function kubeconfigReport({ text, certificate }: NewKubeconfig): Report {
  const json = { kubeconfig: text, ...identityOf(certificate), notAfter: certificate.notAfter.toISOString() }
  return { json, text: text.trimEnd() }
}

/** The key is in the file, and is not printed. */
export function updateReport({ certificate }: NewKubeconfig, path: string): Report {
  const identity = identityOf(certificate)
  return {
    json: { updated: path, ...identity, notAfter: certificate.notAfter.toISOString() },
    text: successText(`${path}: ${identity.user} has a new certificate, valid until ${day(certificate.notAfter)}`),
  }
}

/** The shell makes the file of a `>` readable for everyone. Some file systems have no modes. */
export function makeStdoutPrivate(): void {
  tryOr(undefined, () => fstatSync(1).isFile() && fchmodSync(1, 0o600))
}
