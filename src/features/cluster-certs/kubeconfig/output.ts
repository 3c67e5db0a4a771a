import { fchmodSync, fstatSync } from 'node:fs'
import type { Report } from '../../../core/cli/command.js'
import { tryOr } from '../../../lib/errors.js'
import { identityOf } from '../../../lib/x509/subject.js'
import type { NewKubeconfig } from './kubeconfig.js'

export function kubeconfigReport({ text, certificate }: NewKubeconfig): Report {
  const json = { kubeconfig: text, ...identityOf(certificate), notAfter: certificate.notAfter.toISOString() }
  return { json, text: text.trimEnd() }
}

/** The shell makes the file of a `>` readable for everyone. Some file systems have no modes. */
export function makeStdoutPrivate(): void {
  tryOr(undefined, () => fstatSync(1).isFile() && fchmodSync(1, 0o600))
}
